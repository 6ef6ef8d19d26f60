"""For a cell that runs a program outside any sandbox."""

from cellhost.sandbox.path_rules import search_path

__all__ = ["search_path"]
