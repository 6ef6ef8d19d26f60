"""Takes a call from its caller to a worker, and its result back."""
