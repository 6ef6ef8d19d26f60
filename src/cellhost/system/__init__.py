"""Plumbing for files, the cache, secrets, terminals and Python's environment."""
