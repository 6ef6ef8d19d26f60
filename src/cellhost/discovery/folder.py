"""The default plugin that finds cells in a components folder."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from cellhost.discovery.syntax import Outline, outline
from cellhost.hookspecs import hookimpl
from cellhost.records.policies import MEGABYTE
from cellhost.records.sources import Source
from cellhost.settings.model import Settings
from cellhost.system.cache import Cache
from cellhost.system.files import digest
from cellhost.worker.importer import PACKAGE

_NOT_CODE = ("skills", "__pycache__", "__init__.py")
_MAX_FOLDERS = 1000
_decoder = msgspec.json.Decoder(Outline)


class _Unit(NamedTuple):
    """One file or folder at the top of the components folder."""

    entry: str
    files: dict[str, bytes]
    digest: str
    outline: Outline


class FolderDiscovery:
    def __init__(self, cache: Cache) -> None:
        self._scanner = FolderScanner("folder", cache)

    @hookimpl
    def cellhost_discover(self, settings: Settings, changed: frozenset[Path] | None) -> Iterable[Source]:
        return self._scanner.scan(settings.components_dir, changed, settings.limits.source_mb)


class FolderScanner:
    """Remembers what it has read, so that a save costs the same among ten cells or ten thousand."""

    def __init__(self, kind: str, cache: Cache) -> None:
        self._kind = kind
        self._cache = cache
        self._root = ""
        self._max_mb = 0.0
        self._units: dict[str, _Unit] = {}
        self._sources: dict[str, Source] = {}
        self._importers: dict[str, set[str]] = {}

    def scan(self, root: Path, changed: Collection[Path] | None, max_mb: float) -> list[Source]:
        if changed is None or root in changed or max_mb != self._max_mb:
            self._root, self._max_mb = str(root), max_mb
            entries = os.listdir(root) if root.is_dir() else []
            names = {entry.removesuffix(".py") for entry in entries} | self._units.keys()
        else:
            names = unit_names(root, changed)
        affected = set()
        for name in names:
            if (unit := self._read_unit(name)) != self._units.get(name):
                affected |= {name} | self._importers.get(name, set())
                if unit:
                    self._units[name] = unit
                else:
                    del self._units[name]
        for name in affected:
            if source := self._source(name):
                self._sources[name] = source
            else:
                self._sources.pop(name, None)
        return list(self._sources.values())

    def _source(self, name: str) -> Source | None:
        unit = self._units.get(name)
        if unit is None or name.startswith("_"):
            return None
        units = self._with_helpers(name)
        is_folder = not unit.entry.endswith(".py")
        may_inherit = (unit.outline.has_subclass or is_folder) and any(item.outline.has_cell for item in units)
        error = unit.outline.error
        if not (error or unit.outline.has_cell or may_inherit):
            if name not in self._sources:
                return None
            # It held a cell a moment ago, so this is an edit under way and not a helper.
            error = f"{PACKAGE}/{unit.entry}, line 1: it no longer defines a class that inherits from BaseCell."
        elif is_folder and f"{name}/__init__.py" not in unit.files:
            error = error or "Add an __init__.py that imports the folder's cells."
        elif "." in name:
            error = "A cell's file or folder can't have a dot in its name. Rename it."
        # A helper that is imported only inside a command would otherwise break it after it had loaded.
        error = error or next((item.outline.error for item in units if item.outline.error), None)
        return Source(
            name=name,
            origin=f"{PACKAGE}/{unit.entry}" if self._kind == "folder" else builtin_origin(name),
            kind=self._kind,
            built_in=self._kind == "builtin",
            in_components=self._kind == "folder",
            state_name=name,
            module=f"{PACKAGE}.{name}",
            revision=" ".join(item.digest for item in units),
            root=self._root,
            files={path: content for item in units for path, content in item.files.items()},
            read=tuple(os.path.join(self._root, item.entry) for item in units),
            requirements=tuple(sorted({name for item in units for name in item.outline.requirements})),
            error=error,
        )

    def _with_helpers(self, name: str) -> list[_Unit]:
        names = [name]
        for current in names:
            self._importers.setdefault(current, set()).add(name)
            if unit := self._units.get(current):
                names += [sibling for sibling in unit.outline.siblings if sibling not in names]
        return [self._units[current] for current in names if current in self._units]

    def _read_unit(self, name: str) -> _Unit | None:
        if not _is_code_name(name):
            return None
        folder = os.path.join(self._root, name)
        is_file = os.path.isfile(f"{folder}.py") and not os.path.isfile(os.path.join(folder, "__init__.py"))
        entry = f"{name}.py" if is_file else name
        if entry in _NOT_CODE:
            return None
        try:
            paths = [entry] if is_file else [f"{name}/{path}" for path in python_files(folder)]
            files = {path: self._read(path) for path in sorted(paths)}
        except FileNotFoundError:
            return None
        except OSError as error:
            reason = f"{PACKAGE}/{entry} can't be read: {error.strerror or error}."
            return _Unit(entry, {}, reason, Outline(error=reason))
        if not files:
            return None
        fingerprint = digest(*(part for path, content in files.items() for part in (path.encode(), content)))
        if (whole := self._cache.get(f"outline {self._kind} {name}", fingerprint, _decoder)) is None:
            whole = _outline_unit(name, files)
            self._cache.put(f"outline {self._kind} {name}", fingerprint, whole)
        return _Unit(entry, files, fingerprint, whole)

    def _read(self, path: str) -> bytes:
        with open(os.path.join(self._root, path), "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > self._max_mb * MEGABYTE:
                raise OSError(f"{path} is over the limit of {self._max_mb:g} MB (limits.source_mb)")
            return file.readall()


def builtin_origin(name: str) -> str:
    return f"built-in {name}"


def unit_names(root: Path, paths: Iterable[Path]) -> set[str]:
    """The names of the files and folders at the top of `root` that these paths are, or lie in."""
    return {path.relative_to(root).parts[0].removesuffix(".py") for path in paths if path.is_relative_to(root)}


def _outline_unit(name: str, files: dict[str, bytes]) -> Outline:
    outlines = {path: outline(path, content) for path, content in files.items()}
    # A fault in any other file counts only if it is imported, and then the worker reports it.
    main = next((path for path in (f"{name}.py", f"{name}/__init__.py") if path in files), "")
    error = outlines[main].error if main else None
    return Outline(
        siblings=tuple(sorted({sibling for item in outlines.values() for sibling in item.siblings})),
        has_cell=any(item.has_cell or (main and item.error) for item in outlines.values()),
        has_subclass=any(item.has_subclass for item in outlines.values()),
        requirements=tuple(name for item in outlines.values() for name in item.requirements),
        error=error and f"{PACKAGE}/{main}, {error}",
    )


def _is_code_name(name: str) -> bool:
    """Editors' swap files, backups and lock links aren't."""
    return name.isprintable() and not name.startswith((".", "#")) and not name.endswith("~")


def python_files(root: str) -> Iterator[str]:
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


def code_paths(root: Path) -> Iterator[tuple[str, bool]]:
    """The path of every file that a scan of `root` would read, and whether a symlink leads to it."""
    real_root = os.path.realpath(root)
    for entry in os.scandir(root) if root.is_dir() else ():
        if _is_code_name(entry.name) and entry.name not in _NOT_CODE:
            try:
                if entry.is_dir():
                    for path in python_files(entry.path):
                        file = os.path.join(entry.path, path)
                        yield file, os.path.realpath(file) != os.path.join(real_root, entry.name, path)
                elif entry.name.endswith(".py"):
                    yield entry.path, entry.is_symlink()
            except OSError:
                yield entry.path, False


def may_affect(root: Path, path: Path) -> bool:
    """Whether a change at `path` could change what a scan of `root` finds."""
    if not path.is_relative_to(root):
        return False
    parts = path.relative_to(root).parts
    plain = all(_is_code_name(part) and part != "__pycache__" for part in parts)
    return plain and path.suffix in ("", ".py") and not (parts and parts[0] in _NOT_CODE)
