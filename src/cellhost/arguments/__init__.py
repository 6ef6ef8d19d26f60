"""What the model wrote, on its way to a command: read, mend, check, and infer the command."""
