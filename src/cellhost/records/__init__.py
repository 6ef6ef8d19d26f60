"""The plain data that every layer shares. It imports nothing itself, so that a worker loads only what it uses."""
