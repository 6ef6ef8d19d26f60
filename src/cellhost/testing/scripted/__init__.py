"""The parts of `cellhost.testing.model`: the script, the server, and each wire with its rules."""
