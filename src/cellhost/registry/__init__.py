"""The one registry of tools, and what keeps it in step with the sources."""
