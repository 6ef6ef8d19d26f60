"""Where skills are put together and checked, so that each arrives whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cellhost import CallError
from cellhost.toolkit.paths import Root
from cellhost.toolkit.skills import FILE_NAMES, legal_name, read_skill

_INCOMING = ".incoming"
_OUTGOING = ".outgoing"


class Stage:
    """One install's private folder, and the moves between it and the skills' folder."""

    def __init__(self, folder: Path, skills: Path) -> None:
        self._folder = folder
        self._skills = skills

    def add_text(self, content: str) -> Path:
        self._folder.mkdir()
        (self._folder / FILE_NAMES[0]).write_bytes(content.encode())
        return self._folder / FILE_NAMES[0]

    def add_files(self, workspace: Path, path: str, *, is_archive: bool) -> list[Path]:
        """Bring a folder or an archive in, and give the SKILL.md of each skill there."""
        from .unpacking import copy_folder, unpack_archive

        (unpack_archive if is_archive else copy_folder)(Root(workspace), path, self._folder)
        found = []
        for folder, subfolders, files in os.walk(self._folder):
            subfolders.sort()
            if names := [name for name in FILE_NAMES if name in files]:
                found.append(Path(folder, names[0]))
                subfolders.clear()  # Whatever lies deeper is this skill's own.
        if not found:
            raise CallError("invalid_arguments", f"There is no SKILL.md in {path}. A skill is a folder with one.")
        return found

    def name_for(self, file: Path, label: str) -> str:
        """Its folder's name, or else the one it gives itself. `label` stands for the stage's own folder."""
        folder = None if file.parent == self._folder else file.parent.name
        own = read_skill(folder or label or "the new skill", file)[0].frontmatter.get("name")
        if name := legal_name(folder) or legal_name(own) or legal_name(label):
            return name
        raise CallError("invalid_arguments", f"{folder or 'The skill'} has no usable name. Give it one with `name`.")

    def publish(self, file: Path, name: str) -> None:
        """Put a staged skill in its place, over any that is there."""
        place, incoming = self._skills / name, self._skills / _INCOMING
        self._skills.mkdir(parents=True, exist_ok=True)
        shutil.move(file.parent, incoming)  # This may be a copy between disks, and the rename below is not.
        if os.path.lexists(place):
            (self._skills / _OUTGOING).mkdir()
            place.rename(self._skills / _OUTGOING / name)
        incoming.rename(place)

    def withdraw(self, name: str) -> None:
        (self._skills / _INCOMING).mkdir()
        (self._skills / name).rename(self._skills / _INCOMING / name)

    def tidy(self) -> None:
        """Clear away what this install, or one that was killed, has left. A half-replaced skill comes back."""
        outgoing = self._skills / _OUTGOING
        for old in () if outgoing.is_symlink() else outgoing.glob("*"):
            if not os.path.lexists(self._skills / old.name):
                old.rename(self._skills / old.name)
        for left in filter(os.path.lexists, (self._folder, self._skills / _INCOMING, outgoing)):
            Root(left.parent).remove(left.name, recursive=True)


@contextmanager
def staging(data_dir: Path, skills: Path) -> Iterator[Stage]:
    """An empty stage. One thread of one process has it at a time."""
    from filelock import FileLock

    with FileLock(data_dir / "lock"):
        stage = Stage(data_dir / "stage", skills)
        stage.tidy()
        try:
            yield stage
        finally:
            stage.tidy()
