"""Runs commands, confined like a cell."""

from .cell import Shell

__all__ = ["Shell"]
