"""Asks the discovery hooks, and keeps the sources that count."""

from itertools import compress
from operator import attrgetter, is_not
from pathlib import Path
from typing import TYPE_CHECKING

from cellhost.discovery.builtin import BUILTIN_SOURCES
from cellhost.plugins import Plugins
from cellhost.records.sources import LoadError, Source
from cellhost.registry.selection import Selection, select
from cellhost.settings.model import Settings

if TYPE_CHECKING:
    from cellhost.host import Host

_place = attrgetter("origin", "name", "kind", "module", "sandbox")


class Sources:
    def __init__(self, host: "Host", plugins: Plugins) -> None:
        self.discovered: list[Source] = []
        self.selection = Selection({}, [], frozenset())
        self._host = host
        self._plugins = plugins
        self._discoverers = plugins.callers("cellhost_discover")
        self._by_plugin: dict[str, list[Source]] = {}
        self._failures: list[LoadError] = []

    @property
    def errors(self) -> list[LoadError]:
        return self._failures + self.selection.errors

    def has_rights(self, source: Source) -> bool:
        return source.name not in self.selection.shared_names

    def refresh(self, settings: Settings, changed: frozenset[Path] | None, only_cells: bool) -> list[Source] | None:
        """Discover anew. Give the edited sources if all else is as it was, which is the usual save, or else None.

        `only_cells` says that nothing but files in the components folder can have changed.
        """
        before, failures = self.discovered, self._failures
        self._discover(settings, changed)
        if only_cells and len(before) == len(self.discovered) and failures == self._failures:
            edits = list(compress(zip(before, self.discovered, strict=True), map(is_not, before, self.discovered)))
            edits = [(old, new) for old, new in edits if old != new]
            if all(self._is_same_place(old, new) for old, new in edits):
                self.selection.sources.update((new.origin, new) for _, new in edits)
                return [new for _, new in edits]
        self.selection = select(self.discovered, settings)
        return None

    def _is_same_place(self, old: Source, new: Source) -> bool:
        if _place(old) != _place(new) or new.kind != "folder" or new.name in BUILTIN_SOURCES:
            return False
        return self.selection.sources.get(old.origin) == old

    def _discover(self, settings: Settings, changed: frozenset[Path] | None) -> None:
        self._failures = []
        discovered: list[Source] = []
        for name, discover in self._discoverers.items():
            try:
                found: list[Source] = []
                for answer in discover(settings=settings, host=self._host, changed=changed):
                    found += answer
                if not {*map(type, found)} <= {Source}:
                    raise TypeError("cellhost_discover must give Source objects")
                self._by_plugin[name] = found
            except Exception as error:
                self._failures.append(LoadError(f"plugin {name}", "discover", self._plugins.blame(error)))
            discovered += self._by_plugin.get(name, ())
        self.discovered = discovered
