"""Plumbing for files, the cache and Python's environment."""
