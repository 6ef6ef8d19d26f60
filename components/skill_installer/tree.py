"""The files of one install, in a private folder. It never holds a link: a skill gets a copy of what one leads to."""

import gzip
import os
import posixpath
import stat
from pathlib import Path, PureWindowsPath
from typing import IO

from cellhost import CallError

from .._skills.skill import skill_file_among

_MAX_MB = 100
_MAX_ENTRIES = 5000
_MAX_DEPTH = 32
_MAX_HOPS = 40
_CHUNK_BYTES = 1 << 18


class Tree:
    """Counts the bytes that really arrive, never what an archive says of itself."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._links: dict[Path, Path | None] = {}
        self._left_out: dict[Path, str] = {}
        self._entries = 0
        self._bytes = 0

    def admit(self, name: str) -> Path | None:
        """Where an entry belongs, or None if it is to be left out."""
        self._entries += 1
        if self._entries > _MAX_ENTRIES:
            raise CallError("too_large", f"One install takes at most {_MAX_ENTRIES:,} files and folders. Split it.")
        path = PureWindowsPath(name)  # Windows tools write backslashes into archives.
        if path.anchor or ".." in path.parts:
            raise refusal(name, "leads outside the skill's folder")
        if len(path.parts) > _MAX_DEPTH:
            raise refusal(name, f"lies more than {_MAX_DEPTH} folders deep")
        for count, part in enumerate(path.parts, 1):
            if part in ("__MACOSX", "__pycache__", ".DS_Store", ".git") or part.startswith("._"):
                self.leave_out(self.folder.joinpath(*path.parts[:count]), "it is a program's own bookkeeping")
                return None
        return self.folder.joinpath(*path.parts)

    def leave_out(self, path: Path, reason: str) -> None:
        self._left_out[path] = reason

    def add_link(self, path: Path, target: str | None) -> None:
        """Note a link to `target`, which starts at the top of the tree. None stands for a device."""
        target = posixpath.normpath(".." if target is None else target)
        self._links[path] = None if target.partition("/")[0] in ("", "..") else self.folder / target
        self._left_out.pop(path, None)

    def write(self, destination: Path, content: IO[bytes], mode: int) -> None:
        try:
            destination.parent.mkdir(parents=True, exist_ok=True)
            destination.touch(0o777 if mode & stat.S_IXUSR else 0o666, exist_ok=False)
        except (FileExistsError, NotADirectoryError):
            raise refusal(self.name_of(destination), "clashes with another entry") from None
        with destination.open("wb") as file:
            self.copy(content, file)

    def copy(self, source: IO[bytes] | gzip.GzipFile, target: IO[bytes]) -> None:
        while chunk := source.read(_CHUNK_BYTES):
            self._bytes += len(chunk)
            if self._bytes > _MAX_MB * 1_000_000:
                raise CallError("too_large", f"One install takes at most {_MAX_MB} MB once unpacked. Split it.")
            target.write(chunk)

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def skill_files(self) -> list[Path]:
        """The SKILL.md of each skill. Whatever lies beneath a skill's folder is that skill's own."""
        paths = [*_files_under(self.folder), *self._links, *self._left_out]
        found: dict[Path, Path] = {}
        for path in sorted(paths, key=lambda path: (len(path.parts), path)):
            if skill_file_among([path.name]) and found.keys().isdisjoint(path.parents):
                found[path.parent] = path
        return list(found.values())

    def fill_links(self, folder: Path) -> None:
        """Put a copy in the place of each link under a skill's folder."""
        pending = [(link, target) for link, target in self._links.items() if folder in link.parents]
        for link, target in pending:
            if not (source := self._followed(target)):
                raise refusal(self.name_of(link), "is a link that leads outside, or a device. Remove it")
            if source in link.parents or not os.path.exists(source):
                self.leave_out(link, "it is a link that leads to nothing, or to a folder that holds it")
                continue
            for file in _files_under(source) if source.is_dir() else [source]:
                if destination := self.admit(self.name_of(link / file.relative_to(source))):
                    with file.open("rb") as content:
                        self.write(destination, content, file.stat().st_mode)
            for inner, inner_target in self._links.items():
                is_missing = source in inner.parents and not os.path.exists(inner)
                if is_missing and (destination := self.admit(self.name_of(link / inner.relative_to(source)))):
                    pending.append((destination, inner_target))

    def left_out_of(self, folders: list[Path]) -> list[str]:
        """A sentence for each thing in these folders that isn't there."""
        wanted = set(folders)
        missing = {path: reason for path, reason in self._left_out.items() if not wanted.isdisjoint(path.parents)}
        return [f"{self.name_of(path)}: {reason}." for path, reason in missing.items()]

    def _followed(self, path: Path | None) -> Path | None:
        """Where a path leads through the links, or None if that is out of the tree."""
        for _ in range(_MAX_HOPS):
            if not (path and (link := next((step for step in (path, *path.parents) if step in self._links), None))):
                break
            path = (target := self._links[link]) and target / path.relative_to(link)
        return path


def refusal(name: str, reason: str) -> CallError:
    return CallError("invalid_arguments", f"Nothing was installed: {name[:200]!r} {reason}.")


def _files_under(top: Path) -> list[Path]:
    return [Path(folder, name) for folder, _, names in os.walk(top) for name in names]
