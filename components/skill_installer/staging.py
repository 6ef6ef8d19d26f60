"""Where skills are put together and checked, so that each arrives whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cellhost import CallError, private_lock
from cellhost.toolkit.paths import Root

from .._skills.folders import INCOMING, OUTGOING, SkillFolder
from .._skills.skill import FILE_NAME, legal_name, read_skill
from .tree import Tree


class Stage:
    """One install's private folder, and the moves between it and the skills' folder."""

    def __init__(self, folder: Path, skills: Path) -> None:
        self.tree = Tree(folder)
        self._folder = folder
        self._skills = skills

    def add_text(self, content: str) -> Path:
        self._folder.mkdir()
        (self._folder / FILE_NAME).write_bytes(content.encode())
        return self._folder / FILE_NAME

    def add_files(self, workspace: Path, path: str, *, is_archive: bool) -> list[Path]:
        """Bring a folder or an archive in, and give the SKILL.md of each skill there."""
        from .unpacking import copy_folder, unpack_archive

        (unpack_archive if is_archive else copy_folder)(Root(workspace), path, self.tree)
        if not (found := self.tree.skill_files()):
            raise CallError("invalid_arguments", f"There is no SKILL.md in {path}. A skill is a folder with one.")
        return found

    def name_for(self, file: Path, label: str) -> str:
        """Its folder's name, or else the one it gives itself. `label` stands for the stage's own folder."""
        folder = None if file.parent == self._folder else file.parent.name
        own = read_skill(folder or label or "the new skill", file)[0].frontmatter.get("name")
        if name := legal_name(folder) or legal_name(own) or legal_name(label):
            return name
        raise CallError("invalid_arguments", f"{folder or 'The skill'} has no usable name. Give it one with `name`.")

    def publish(self, file: Path, place: Path) -> None:
        """Put a staged skill in its place, over any that is there."""
        incoming = self._skills / INCOMING
        self._skills.mkdir(parents=True, exist_ok=True)
        shutil.move(file.parent, incoming)  # This may be a copy between disks, and the rename below is not.
        if os.path.lexists(place):
            (self._skills / OUTGOING).mkdir()
            place.rename(self._skills / OUTGOING / "\\".join(place.relative_to(self._skills).parts))
        incoming.rename(place)

    def withdraw(self, place: Path) -> None:
        (self._skills / INCOMING).mkdir()
        place.rename(self._skills / INCOMING / place.name)

    def tidy(self) -> None:
        """Clear away what this install, or one that was killed, has left. A half-replaced skill comes back."""
        outgoing, root = self._skills / OUTGOING, Root(self._skills)
        for old in () if outgoing.is_symlink() else outgoing.glob("*"):
            with suppress(CallError, FileNotFoundError):  # Its name is its old path, which must lead among the skills.
                place = root.folder / root.resolve(old.name.replace("\\", "/"), follow_last=False)
                if not os.path.lexists(place):
                    old.rename(place)
        for left in filter(os.path.lexists, (self._folder, self._skills / INCOMING, outgoing)):
            Root(left.parent).remove(left.name, recursive=True)


@contextmanager
def staging(data_dir: Path, skills: SkillFolder) -> Iterator[Stage]:
    """An empty stage. One thread of one process has it at a time."""
    skills.root_for(skills.path).resolve(skills.path)  # It refuses a folder that an untrusted home links out.
    with private_lock(data_dir / "lock"):
        stage = Stage(data_dir / "stage", Path(skills.path))
        stage.tidy()
        try:
            yield stage
        finally:
            stage.tidy()
