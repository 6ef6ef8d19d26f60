"""Notices a command that was told to write to the machine's /tmp, and wrote to its worker's own."""

import os
from collections.abc import Iterable

from cellhost.errors import CallError
from cellhost.worker.refused_paths import covered_folders


class LostFiles:
    """Only a path that a caller names counts, and not one that is there already, which the cell may have given out."""

    def __init__(self) -> None:
        self._prefixes = tuple(f"{folder}/" for folder in covered_folders)
        self._refused: set[str] = set()

    def at_risk(self, arguments: Iterable[object]) -> list[str]:
        return [
            path
            for path in arguments
            if type(path) is str and path.startswith(self._prefixes) and (path in self._refused or not _is_own(path))
        ]

    def check(self, paths: list[str]) -> None:
        """Raise if the command has made one of these where nobody else can see it."""
        for path in filter(_is_own, paths):
            self._refused.add(path)
            message = f"The cell has a temp folder of its own there, so nobody else can see the {path} that it wrote."
            raise CallError("denied", f"{message} Name a path in the workspace.")


def _is_own(path: str) -> bool:
    if not os.path.exists(path):
        return False
    for folder, fd in covered_folders.items():
        if (real := os.path.realpath(path)).startswith(f"{folder}/"):
            try:
                return not os.path.samestat(os.stat(real), os.stat(real.removeprefix(f"{folder}/"), dir_fd=fd))
            except OSError:
                return True
    return False
