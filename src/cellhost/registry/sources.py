"""Asks the discovery hooks, and keeps the sources that count."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, compress
from operator import attrgetter, is_not
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from cellhost.discovery.reserved import BUILTIN_SOURCES
from cellhost.plugins import Plugins
from cellhost.records.settings import Settings
from cellhost.records.sources import LoadError, Source, WatchedFolder
from cellhost.registry.conditions import ConditionChanges
from cellhost.registry.selection import Selection, select

_selected_by = attrgetter("origin", "name", "module", "sandbox", "rank", "built_in", "in_components", "listed")


class Update(NamedTuple):
    """What a round of discovery means for the entries."""

    sources: Collection[Source]
    complete: bool = False
    """Whether these are all the sources, and not only the edited ones."""
    new_policies: bool = False
    new_packages: bool = False
    retry_failures: bool = False


class Discovery:
    """One round of the discovery hooks."""

    def __init__(self, settings: Settings, changed: frozenset[Path] | None) -> None:
        self.settings = settings
        self.changed = changed
        self.is_save = bool(changed) and all(path.is_relative_to(settings.components_dir) for path in changed or ())
        """Whether nothing but files in the components folder can have changed."""
        self.found: dict[str, list[Source]] = {}
        """By plugin, for those that didn't fail."""
        self.watched: dict[str, list[str]] = {}
        """The paths to watch, likewise."""
        self.failures: list[LoadError] = []

    def cover(self, earlier: "Discovery") -> None:
        self.changed = None if self.changed is None or earlier.changed is None else self.changed | earlier.changed
        self.is_save = self.is_save and earlier.is_save


class Sources:
    def __init__(self, host: object, plugins: Plugins) -> None:
        self.discovered: list[Source] = []
        self.selection = Selection({}, [], frozenset())
        self.failures: list[LoadError] = []
        self._host = host
        self._plugins = plugins
        self._hooks = plugins.callers("cellhost_discover")
        self._watch_hooks = plugins.callers("cellhost_watch")
        self._watched: dict[str, list[str]] = {}
        self._by_plugin: dict[str, list[Source]] = {name: [] for name in self._hooks}
        self._open_rounds: list[Discovery] = []

    @property
    def errors(self) -> list[LoadError]:
        return self._plugins.errors + self.failures + self.selection.errors

    def watched_paths(self) -> list[str]:
        return [path for paths in self._watched.values() for path in paths]

    def watched_folders(self, settings: Settings) -> list[WatchedFolder]:
        """Asked before the first round, which then reports a hook that fails."""
        folders = []
        for watch in self._watch_hooks.values():
            with suppress(Exception):
                found = (item for item in chain(*watch(settings=settings)) if type(item) is WatchedFolder)
                folders += [replace(folder, path=settings.home / folder.path) for folder in found]
        return folders

    def has_rights(self, source: Source) -> bool:
        return source.name not in self.selection.shared_names

    def begin(self, settings: Settings, changed: frozenset[Path] | None) -> Discovery:
        """A new round. It covers the paths of any that is still open, so it can stand in for that one."""
        discovery = Discovery(settings, changed)
        if self._open_rounds:
            discovery.cover(self._open_rounds[-1])
        self._open_rounds.append(discovery)
        return discovery

    def ask(self, discovery: Discovery) -> None:
        """Run the hooks. It alone needs no lock, so rounds may overlap."""
        for name, watch in self._watch_hooks.items():
            with self._blaming(name, discovery):
                paths = (item for item in chain(*watch(settings=discovery.settings)) if type(item) is not WatchedFolder)
                discovery.watched[name] = [str(discovery.settings.home / path) for path in paths]
        for name, discover in self._hooks.items():
            with self._blaming(name, discovery):
                found: list[Source] = []
                for answer in discover(settings=discovery.settings, host=self._host, changed=discovery.changed):
                    found += answer
                if not {*map(type, found)} <= {Source}:
                    raise TypeError("cellhost_discover must give Source objects")
                discovery.found[name] = found

    def take(self, discovery: Discovery, settings: Settings, changes: ConditionChanges) -> Update:
        """Take what a round has found, unless a later one has overtaken it."""
        before, failures, shared_names = self.discovered, self.failures, self.selection.shared_names
        if discovery in self._open_rounds:
            del self._open_rounds[: self._open_rounds.index(discovery) + 1]
            self._by_plugin |= discovery.found
            self._watched = self._watched | discovery.watched  # A new dict, since the watcher reads it under no lock.
            self.discovered, self.failures = [], discovery.failures
            for found in self._by_plugin.values():
                self.discovered += found
        only_edits = discovery.is_save and not any(changes) and failures == self.failures
        if only_edits and (edited := self._edited(before)) is not None:
            self.selection.sources.update((source.origin, source) for source in edited)
            return Update(edited)
        self.selection = select(self.discovered, settings)
        return Update(
            self.selection.sources.values(),
            complete=True,
            new_policies=changes.policies or discovery.changed is None or shared_names != self.selection.shared_names,
            new_packages=changes.packages,
            retry_failures=discovery.changed is None,
        )

    @contextmanager
    def _blaming(self, plugin: str, discovery: Discovery) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            discovery.failures.append(LoadError(f"plugin {plugin}", "discover", self._plugins.blame(error)))

    def _edited(self, before: list[Source]) -> list[Source] | None:
        """The edited sources, if a new selection would choose as the last did. That is the usual save."""
        if len(before) != len(self.discovered):
            return None
        pairs = compress(zip(before, self.discovered, strict=True), map(is_not, before, self.discovered))
        edits = [(old, new) for old, new in pairs if old != new]
        return [new for _, new in edits] if all(self._keeps_its_place(old, new) for old, new in edits) else None

    def _keeps_its_place(self, old: Source, new: Source) -> bool:
        same = _selected_by(old) == _selected_by(new) and new.name not in BUILTIN_SOURCES
        return same and self.selection.sources.get(old.origin) == old
