"""What `file` and `shell` both guard in the workspace: the files that git runs, and the .env files."""
