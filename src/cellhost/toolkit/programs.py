"""For a cell that runs a program outside any sandbox."""

from cellhost.records.settings import Settings
from cellhost.sandbox import path_rules


def search_path(settings: Settings) -> str:
    """The PATH without the folders that cells can write to, such as the workspace's venv."""
    return path_rules.search_path(settings)
