"""Keeps notes that outlast a conversation."""

from .cell import Memory

__all__ = ["Memory"]
