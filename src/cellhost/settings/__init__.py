"""settings.yaml: its shape, reading it, changing it, and whether to believe it."""
