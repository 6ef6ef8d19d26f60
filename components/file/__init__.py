"""Reads, searches and changes the workspace, the skills and the cells."""

from .cell import File

__all__ = ["File"]
