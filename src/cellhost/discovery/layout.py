"""What counts as code in a components folder.

A *unit* is a file or folder at the top. Its name, less `.py`, is the name that rights go by.
"""

import os
import stat
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

SKILLS = "skills"

_NOT_CODE = (SKILLS, "__pycache__", "__init__.py")
_MAX_FOLDERS = 1000


def unit_name(path: str) -> str:
    """The unit of a path that is relative to the components folder."""
    return path.partition("/")[0].removesuffix(".py")


def unit_names(root: Path, paths: Iterable[Path]) -> set[str]:
    """The units that these paths are, or lie in."""
    inside = (path.relative_to(root).parts for path in paths if path.is_relative_to(root))
    return {unit_name(parts[0]) for parts in inside if parts and parts[0] != SKILLS}


def entry_of(root: str | Path, name: str) -> str | None:
    """The file or folder that is loaded under this name. As in Python, a package hides a module."""
    if not name or "/" in name or not _is_code_name(name):
        return None
    path = os.path.join(root, name)
    entries = [(f"{name}.py", os.path.isfile(f"{path}.py")), (name, os.path.isdir(path))]
    found = [entry for entry, exists in entries if exists and entry not in _NOT_CODE]
    if len(found) == 2 and os.path.isfile(os.path.join(path, "__init__.py")):
        return name
    return found[0] if found else None


def files_of(root: str | Path, entry: str) -> list[str]:
    """The Python files of a unit's file or folder, by path under `root`."""
    if entry.endswith(".py"):
        return [entry]
    return sorted(f"{entry}/{path}" for path in _python_files(os.path.join(root, entry)))


def main_file(name: str, files: Container[str]) -> str | None:
    """The one of a unit's files that importing it runs."""
    return next((path for path in (f"{name}/__init__.py", f"{name}.py") if path in files), None)


def code_paths(root: Path) -> Iterator[str]:
    """The path of every file that a scan of `root` would read."""
    for entry in os.scandir(root) if root.is_dir() else ():
        if _is_code_name(entry.name) and entry.name not in _NOT_CODE:
            try:
                if entry.is_dir():
                    yield from (os.path.join(entry.path, path) for path in _python_files(entry.path))
                elif entry.name.endswith(".py"):
                    yield entry.path
            except OSError:
                yield entry.path


def may_affect(root: Path, path: Path) -> bool:
    """Whether a change at `path` could change what a scan of `root` finds."""
    if not path.is_relative_to(root):
        return False
    parts = path.relative_to(root).parts
    plain = all(_is_code_name(part) and part != "__pycache__" for part in parts)
    return plain and path.suffix in ("", ".py") and not (parts and parts[0] in _NOT_CODE)


def _is_code_name(name: str) -> bool:
    """Editors' swap files, backups and lock links aren't."""
    return name.isprintable() and not name.startswith((".", "#")) and not name.endswith("~")


def _python_files(root: str) -> Iterator[str]:
    """The relative paths of the Python files under a folder, following symlinks but never round a loop."""
    pending: list[tuple[str, tuple[int, ...]]] = [("", ())]
    for count, (folder, ancestors) in enumerate(pending):
        try:
            status = os.stat(os.path.join(root, folder))
            if not stat.S_ISDIR(status.st_mode) or status.st_ino in ancestors:
                continue
            entries = list(os.scandir(os.path.join(root, folder)))
        except (FileNotFoundError, NotADirectoryError):
            continue
        if count > _MAX_FOLDERS:
            raise OSError(f"it holds more than {_MAX_FOLDERS} folders")
        for entry in entries:
            if not _is_code_name(entry.name) or entry.name == "__pycache__":
                continue
            if entry.name.endswith(".py") and entry.is_file():
                yield folder + entry.name
            elif entry.name.isidentifier() and entry.is_dir():
                pending.append((f"{folder}{entry.name}/", (*ancestors, status.st_ino)))
