"""Reads a components folder into sources, each with the code of all that it imports."""

import os
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cellhost.discovery.layout import entry_of, files_of, main_file, unit_name, unit_names
from cellhost.discovery.syntax import Outline, outline
from cellhost.records.cache import CacheApi
from cellhost.records.policies import MEGABYTE
from cellhost.records.sources import Source
from cellhost.system.files import digest
from cellhost.system.uninterrupted import uninterrupted
from cellhost.worker.importer import PACKAGE

_decoder = msgspec.json.Decoder(Outline)


class Rules(NamedTuple):
    max_mb: float
    private: frozenset[str] = frozenset()
    """The units that have rights. An import of one brings none of its code."""
    trusted: frozenset[str] = frozenset()
    """The units that run in the host, and so may import any other."""


class _Unit(NamedTuple):
    entry: str
    files: dict[str, bytes]
    digest: str
    outline: Outline


class FolderScanner:
    """Remembers what it has read, so that a save costs the same among ten cells or ten thousand.

    `blank` gives the source for a unit's name and entry, which the scanner fills with what it reads.
    """

    _cache: CacheApi

    def __init__(self, label: str, blank: Callable[[str, str], Source]) -> None:
        self._label = label
        self._blank = blank
        self._lock = threading.Lock()
        self._root = ""
        self._rules = Rules(0)
        self._units: dict[str, _Unit] = {}
        self._sources: dict[str, Source] = {}
        self._importers: dict[str, set[str]] = {}
        self._found: list[Source] = []

    def scan(self, root: Path, changed: Collection[Path] | None, rules: Rules, cache: CacheApi) -> list[Source]:
        self._cache = cache
        names = None if changed is None or root in changed else unit_names(root, changed)
        if names == set() and rules == self._rules and not self._lock.locked():
            return self._found
        return uninterrupted(lambda: self._scan(root, names, rules))

    def _scan(self, root: Path, names: set[str] | None, rules: Rules) -> list[Source]:
        with self._lock:
            if names is None or rules.max_mb != self._rules.max_mb:
                names = {*map(unit_name, os.listdir(root) if root.is_dir() else ()), *self._units}
            edited = {*(rules.private ^ self._rules.private), *(rules.trusted ^ self._rules.trusted)}
            self._root, self._rules = str(root), rules
            edited.update(self._read_with_new_imports(names))
            for name in edited.union(*(self._importers.get(name, ()) for name in edited)):
                if source := self._source(name):
                    self._sources[name] = source
                else:
                    self._sources.pop(name, None)
            self._found = list(self._sources.values())
            return self._found

    def _read_with_new_imports(self, names: set[str]) -> Iterator[str]:
        """Give the units that have changed. The news of a helper that came with its cell may still be on its way."""
        pending, seen = list(names), set(names)
        for name in filter(self._read_again, pending):
            yield name
            imports = self._units[name].outline.siblings if name in self._units else ()
            pending += (new := [item for item in imports if item not in seen and item not in self._units])
            seen.update(new)

    def _read_again(self, name: str) -> bool:
        """Says whether the unit has changed."""
        before = self._units.pop(name, None)
        if unit := self._read_unit(name):
            self._units[name] = unit
        return unit != before

    def _source(self, name: str) -> Source | None:
        unit = self._units.get(name)
        if unit is None or name.startswith("_"):
            return None
        units = self._with_imports(name)
        is_folder = not unit.entry.endswith(".py")
        may_inherit = (unit.outline.has_subclass or is_folder) and any(item.outline.has_cell for item in units)
        error = unit.outline.error
        if not (error or unit.outline.has_cell or may_inherit):
            if name not in self._sources:
                return None
            # It held a cell a moment ago, so this is an edit under way and not a helper.
            error = f"{PACKAGE}/{unit.entry}, line 1: it no longer defines a class that inherits from BaseCell."
        elif is_folder and not main_file(name, unit.files):
            error = error or "Add an __init__.py that imports the folder's cells."
        elif "." in name:
            error = "A cell's file or folder can't have a dot in its name. Rename it."
        paths = tuple(os.path.join(self._root, item.entry) for item in units)
        return replace(
            self._blank(name, unit.entry),
            module=f"{PACKAGE}.{name}",
            state_name=name,
            revision=" ".join(item.digest for item in units),
            root=self._root,
            files={path: content for item in units for path, content in item.files.items()},
            read=paths[:1],  # What it imports comes in `files`, so an import opens no folder.
            paths=paths,
            requirements=tuple(sorted({name for item in units for name in item.outline.requirements})),
            # A helper that is imported only inside a command would otherwise break it after it had loaded.
            error=error or next((item.outline.error for item in units if item.outline.error), None),
        )

    def _with_imports(self, importer: str) -> list[_Unit]:
        names, units = [importer], []
        for name in names:
            self._importers.setdefault(name, set()).add(importer)
            if unit := self._units.get(name):
                if name != importer and name in self._rules.private and importer not in self._rules.trusted:
                    unit = _withheld(name, unit)
                units.append(unit)
                names += [sibling for sibling in unit.outline.siblings if sibling not in names]
        return units

    def _read_unit(self, name: str) -> _Unit | None:
        if not (entry := entry_of(self._root, name)):
            return None
        try:
            files = {path: self._read(path) for path in files_of(self._root, entry)}
        except FileNotFoundError:
            return None
        except OSError as error:
            reason = f"{PACKAGE}/{entry} can't be read: {error.strerror or error}."
            return _Unit(entry, {}, reason, Outline(error=reason))
        if not files:
            return None
        fingerprint = digest(*(part for path, content in files.items() for part in (path.encode(), content)))
        if (whole := self._cache.get(f"outline {self._label} {name}", fingerprint, _decoder)) is None:
            whole = _outline_unit(name, files)
            self._cache.put(f"outline {self._label} {name}", fingerprint, whole)
        return _Unit(entry, files, fingerprint, whole)

    def _read(self, path: str) -> bytes:
        with open(os.path.join(self._root, path), "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > self._rules.max_mb * MEGABYTE:
                raise OSError(f"{path} is over the limit of {self._rules.max_mb:g} MB (limits.source_mb)")
            return file.readall()


def _withheld(name: str, unit: _Unit) -> _Unit:
    """What stands in for a unit that has rights: a module whose import fails, and says why."""
    reason = (
        f"{PACKAGE}/{unit.entry} has rights in the settings, so no confined cell may import it. "
        "Move the code that they share to a helper, such as _shared.py."
    )
    code = f"raise ImportError({reason!r})\n".encode()
    return _Unit(unit.entry, {f"{name}.py": code}, digest(code), Outline(has_cell=unit.outline.has_cell))


def _outline_unit(name: str, files: dict[str, bytes]) -> Outline:
    outlines = {path: outline(path, content) for path, content in files.items()}
    # A fault in any other file counts only if it is imported, and then the worker reports it.
    main = main_file(name, files)
    error = outlines[main].error if main else None
    return Outline(
        siblings=tuple(sorted({sibling for item in outlines.values() for sibling in item.siblings})),
        has_cell=any(item.has_cell or (main and item.error) for item in outlines.values()),
        has_subclass=any(item.has_subclass for item in outlines.values()),
        requirements=tuple(name for item in outlines.values() for name in item.requirements),
        error=error and f"{PACKAGE}/{main}, {error}",
    )
