"""The files of skills that a command may read, so that it can run their scripts."""

import os
from contextlib import suppress

from cellhost import CellhostError, Settings

from .._workspace.env_files import is_env_file
from .folders import Found, search, skill_folders

_HARMLESS = (".gitignore", ".gitkeep", ".gitattributes", ".DS_Store")
_INSTALLED = ("node_modules", "__pycache__")


def bundled_files(settings: Settings) -> tuple[str, ...]:
    """Each usable skill's folder, but for the hidden and .env files in which it may keep its keys."""
    try:
        folders = [folder for folder in skill_folders(settings) if not folder.is_unvetted]
    except CellhostError:  # `skill_manager` tells of it.
        return ()
    skills = (os.path.dirname(found.file) for folder in folders for found in search(folder) if isinstance(found, Found))
    return tuple(path for skill in skills for path in _pieces(skill))


def _pieces(folder: str) -> list[str]:
    """The fewest paths that cover what may be read. A link gives nothing, since its target's rights decide."""
    pieces, is_whole = [], False
    with suppress(OSError, RecursionError), os.scandir(folder) as entries:
        is_clean = True
        for entry in entries:
            if entry.is_symlink():
                continue
            if (entry.name.startswith(".") and entry.name not in _HARMLESS) or is_env_file(entry.name):
                is_clean = False
                continue
            inside = _pieces(entry.path) if entry.is_dir() and entry.name not in _INSTALLED else [entry.path]
            is_clean &= inside == [entry.path]
            pieces += inside
        is_whole = is_clean
    return [folder] if is_whole else pieces
