"""What lies in a components folder, read from the disk without running any of it.

A *unit* is a file or folder at the top. Its name, less `.py`, is the name that rights go by.
"""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cellhost.discovery.folder import python_files
from cellhost.discovery.syntax import outline
from cellhost.toolkit.paths import real_path

SKILLS = "skills"
UNREADABLE = "/"
"""What `reach` gives for the imports of a unit that can't be read. No unit has this name."""

_MAX_HOPS = 40


def folded(name: str) -> str:
    """One spelling for all those that Python's imports or some file system would take for the same name."""
    return unicodedata.normalize("NFKC", name).casefold()


def unit_name(path: str) -> str:
    """The unit of a path that is relative to the components folder."""
    return path.partition("/")[0].removesuffix(".py")


class Layout:
    def __init__(self, folder: Path) -> None:
        self.folder = Path(os.path.realpath(folder))

    def entry(self, name: str) -> str | None:
        """The file or folder that the host would load under this name."""
        if not name or "/" in name or name.startswith(".") or name == SKILLS:
            return None
        for marker, entry in ((f"{name}/__init__.py", name), (f"{name}.py", f"{name}.py")):
            if os.path.isfile(self.folder / marker):
                return entry
        return name if os.path.isdir(self.folder / name) else None

    def code(self, name: str) -> dict[str, bytes]:
        """The Python files of a unit, by path under the folder. Both `name.py` and `name/` count."""
        paths = [f"{name}.py"]
        if os.path.isdir(self.folder / name):
            paths += [f"{name}/{path}" for path in python_files(str(self.folder / name))]
        return {path: (self.folder / path).read_bytes() for path in paths if os.path.isfile(self.folder / path)}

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
        links = list(self._links())
        found = set()
        for path in paths:
            if self.folder in path.parents:
                found.add(unit_name(path.relative_to(self.folder).as_posix()))
            found |= {name for name, target in links if path.is_relative_to(target) or target.is_relative_to(path)}
        return found - {SKILLS}

    def _links(self) -> Iterator[tuple[str, Path]]:
        """Each place that a unit's symlinks lead to or through, even where nothing is yet."""
        pending, seen = [("", str(self.folder))], {str(self.folder)}
        for owner, folder in pending:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    name = owner or unit_name(entry.name)
                    if entry.name.startswith(".") or name == SKILLS:
                        continue
                    if entry.is_symlink():
                        yield from ((name, hop) for hop in _hops(Path(entry.path)))
                    if not entry.name.endswith(".py") and os.path.isdir(entry.path):
                        real = os.path.realpath(entry.path)
                        if real not in seen and (not owner or entry.name.isidentifier()):
                            seen.add(real)
                            pending.append((name, real))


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
