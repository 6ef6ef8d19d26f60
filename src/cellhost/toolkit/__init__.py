"""Helpers for cell authors. Import each from its module, so that a cell loads only what it uses."""
