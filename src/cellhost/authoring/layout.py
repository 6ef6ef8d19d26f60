"""Which units of a components folder a change would alter, and what they import, read from the disk."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cellhost.discovery.layout import SKILLS, entry_of, files_of, unit_name, unit_names
from cellhost.discovery.syntax import outline
from cellhost.toolkit.paths import real_path
from cellhost.worker.importer import PACKAGE

UNREADABLE = "/"
"""What `reach` gives for the imports of a unit that can't be read. No unit has this name."""

_MAX_HOPS = 40


def folded(name: str) -> str:
    """One spelling for all those that Python's imports or some file system would take for the same name."""
    return unicodedata.normalize("NFKC", name).casefold()


class Layout:
    def __init__(self, folder: Path) -> None:
        self.folder = Path(os.path.realpath(folder))

    def entry(self, name: str) -> str | None:
        """The file or folder that the host would load under this name."""
        return entry_of(self.folder, name)

    def unit_of(self, origin: str) -> str | None:
        """The unit that a source's origin names, if it is in this folder."""
        folder, _, entry = origin.partition("/")
        return unit_name(entry) if folder == PACKAGE else None

    def code(self, name: str) -> dict[str, bytes]:
        """The Python files of a unit, by path under the folder. Both `name.py` and `name/` count."""
        entries = [f"{name}.py"] if name == SKILLS else [f"{name}.py", name]
        paths = (path for entry in entries for path in files_of(self.folder, entry))
        return {path: (self.folder / path).read_bytes() for path in paths if os.path.isfile(self.folder / path)}

    def code_of(self, names: Iterable[str]) -> dict[str, bytes]:
        """That of those of these units which can be read."""
        files: dict[str, bytes] = {}
        for name in sorted({*names} - {UNREADABLE}):
            with suppress(OSError):
                files |= self.code(name)
        return files

    def reach(self, names: Iterable[str]) -> set[str]:
        """These units and all that they import, directly or not, whether or not it exists yet."""
        found = set(pending := list(names))
        for name in pending:
            try:
                code = self.code(name)
            except OSError:
                found.add(UNREADABLE)
                continue
            for path, content in code.items():
                new = imports_of(path, content) - found
                found |= new
                pending += new
        return found

    def units_at(self, paths: Iterable[Path]) -> set[str]:
        """The units that a change at any of these real paths would alter, directly or through a symlink."""
        paths = list(paths)
        links = [
            link
            for link, target in self._links()
            if any(path.is_relative_to(target) or target.is_relative_to(path) for path in paths)
        ]
        return unit_names(self.folder, [*paths, *links])

    def code_paths_at(self, path: Path) -> list[str]:
        """Each path under the folder by which the file at this real path is a Python file."""
        ways = [
            path,
            *(link / path.relative_to(target) for link, target in self._links() if path.is_relative_to(target)),
        ]
        code = (way for way in ways if way.suffix == ".py" and unit_names(self.folder, [way]))
        return [way.relative_to(self.folder).as_posix() for way in code]

    def _links(self) -> Iterator[tuple[Path, Path]]:
        """Each symlink in a unit, with each place that it leads to or through, even where nothing is yet."""
        pending, seen = [(self.folder, self.folder)], set()
        for folder, real_folder in pending:
            is_top = folder == self.folder
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name.startswith(".") or (is_top and entry.name == SKILLS):
                        continue
                    if entry.is_symlink():
                        yield from ((Path(entry), hop) for hop in _hops(real_folder / entry.name))
                    if (
                        not entry.name.endswith(".py")
                        and (is_top or entry.name.isidentifier())
                        and os.path.isdir(entry)
                    ):
                        real = Path(os.path.realpath(entry))
                        place = (Path(entry).relative_to(self.folder).parts[0], real)
                        if real != self.folder and place not in seen:  # Two units may share a folder.
                            seen.add(place)
                            pending.append((Path(entry), real))


def imports_of(path: str, content: bytes) -> set[str]:
    """The units that a file imports. If it doesn't parse, any word in an import line might be one."""
    found = outline(path, content)
    if not found.error:
        return set(found.siblings)
    lines = [line for line in content.decode(errors="replace").splitlines() if "import" in line]
    return set(re.findall(r"\w+", " ".join(lines)))


def _hops(link: Path) -> Iterator[Path]:
    for _ in range(_MAX_HOPS):
        if not link.is_symlink():
            return
        yield (link := real_path(link.parent / link.readlink(), follow_last=False))
