"""Public helpers for cells that run in the host. Import each from its module."""
