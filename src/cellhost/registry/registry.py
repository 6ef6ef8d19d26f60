"""Keeps the snapshot in step with what the discovery hooks report."""

import importlib
import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cellhost.discovery.distributions import installed
from cellhost.discovery.folder import unit_names
from cellhost.errors import CellhostError
from cellhost.plugins import Plugins
from cellhost.pool.runners import Crew
from cellhost.pool.supervisor import Supervisor
from cellhost.records.policies import Grant, Policy
from cellhost.records.sources import CellInfo, LoadError, RegistryChange, Source
from cellhost.records.specs import Description
from cellhost.registry.descriptions import Descriptions
from cellhost.registry.entry import Entry
from cellhost.registry.installer import Installer
from cellhost.registry.loading import Loaded, SourceLoader
from cellhost.registry.publishing import patched, rebuilt
from cellhost.registry.snapshot import Snapshot, Tool
from cellhost.registry.sources import Sources
from cellhost.sandbox.base import Sandbox
from cellhost.sandbox.policy import PolicyMaker, Remedy
from cellhost.schema.tool import tool_name
from cellhost.settings.live import LiveSettings
from cellhost.settings.model import Settings
from cellhost.system.cache import Cache
from cellhost.system.environment import Environment
from cellhost.system.files import signature

if TYPE_CHECKING:
    from cellhost.host import Host

_LOADS_AT_ONCE = 16
_log = logging.getLogger("cellhost")


class Registry:
    """Loads run outside the lock, so a cell that hangs at import holds up no other."""

    def __init__(
        self, host: "Host", settings: LiveSettings, plugins: Plugins, supervisor: Supervisor, cache: Cache
    ) -> None:
        self.snapshot = Snapshot()
        self.pending: list[str] = []
        """How the tools' names will start, for each source that is still on its first attempt to connect."""
        self.listeners: list[Callable[[RegistryChange], object]] = []
        self._host = host
        self._components = settings.current.components_dir
        self._settings = settings
        self._plugins = plugins
        self._supervisor = supervisor
        self._cache = cache
        self._descriptions = Descriptions(cache)
        self._loader = SourceLoader(
            plugins, supervisor, self._descriptions, Installer(host.home, host.ask), self.remedy
        )
        self._loads = ThreadPoolExecutor(_LOADS_AT_ONCE, "cellhost-load")
        self._lock = threading.RLock()
        self._published = threading.Condition(self._lock)
        self._sources = Sources(host, plugins)
        self._entries: dict[str, Entry] = {}
        self._loading: dict[Entry, Future[Loaded]] = {}
        self._touched: dict[Entry, tuple[Tool, ...]] | None = None
        """The tools that each edited entry had in the snapshot. None if more than edits has happened since."""
        self._importers: set[Entry] = set()
        """The few entries that depend on files elsewhere, so that an idle poll needn't look at the rest."""
        self._retiring: list[Loaded] = []
        self._basis: tuple[Settings, Environment] | None = None
        self._policies: PolicyMaker

    def sync(
        self,
        changed: Iterable[Path] | None = None,
        patience: float | None = None,
        on_progress: Callable[[int, int], object] | None = None,
    ) -> None:
        """Bring the registry up to date, as one new version.

        Loads that outlast `patience` go on in the background, and each makes a version of its own.
        """
        paths = None if changed is None else frozenset(changed)
        with self._lock:
            if self.snapshot.closed:
                return
            earlier = {*self._loading.values()}
            self._start_loads(paths)
            # A load that starts here is this call's to settle, whatever caused it.
            attempts = {
                entry: future
                for entry, future in self._loading.items()
                if future not in earlier or self._is_among(entry, paths)
            }
        awaited = [future for entry, future in attempts.items() if not entry.stalled]
        if on_progress:
            for done, future in enumerate(awaited):
                on_progress(done, len(awaited))
                wait([future])
        wait(awaited, patience)
        with self._lock:
            for entry, future in attempts.items():
                if future.done():
                    self._settle(entry, future)
                else:
                    future.add_done_callback(partial(self._settle_late, entry))
            self._publish()

    def open_sandbox(self, source: Source) -> Sandbox:
        return self._loader.open_sandbox(source, self._policies.policy(source, confined=True))

    def load_with(self, source: Source, grant: Grant) -> Loaded:
        """A private copy of a source with more rights, for one call. The caller retires it."""
        return self._loader.load(source, self._policies.policy(source, extra=grant), private=True)

    def remedy(self, source: Source, wanted: Grant, extra: Grant | None = None) -> Remedy | None:
        return self._policies.remedy(source, wanted, self._sources.has_rights(source), extra)

    def check_grant(self, grant: Grant) -> None:
        self._policies.check(grant)

    def may_bring(self, tool: str) -> bool:
        """Whether the tool may belong to a server that is still connecting."""
        return tool not in self.snapshot.tools and any(str(tool).startswith(name) for name in self.pending)

    def wait_for_sources(self, seconds: float, tool: str | None = None) -> None:
        with self._published:
            self._published.wait_for(lambda: not (self.may_bring(tool) if tool else self.pending), seconds)

    def loaded_cells(self) -> list[CellInfo]:
        """Those that are switched off too."""
        return [tool.info for entry in list(self._entries.values()) for tool in entry.tools]

    def is_switched_off(self, tool: str) -> bool:
        unlisted = {source.name for source in self._sources.discovered} - {source.name for source in self.sources()}
        return tool in unlisted or any(cell.name == tool for cell in self.loaded_cells())

    def outside_paths(self) -> list[str]:
        """The package folders, and the editable files that cells import."""
        return [*self._host.python_path, *(path for entry in list(self._importers) for path in entry.imported)]

    def sources(self) -> list[Source]:
        return list(self._sources.selection.sources.values())

    def close(self) -> None:
        with self._lock:
            self.snapshot = Snapshot(self.snapshot.version, errors=self.snapshot.errors, closed=True)
            for origin in list(self._entries):
                self._drop(origin)
            self._retire()
        # `cancel_futures` would empty the queue without waking a `sync` that waits for the loads in it.
        self._loads.shutdown(wait=False)

    def _start_loads(self, changed: frozenset[Path] | None) -> None:
        settings_errors, shared_names = self._settings.errors, self._sources.selection.shared_names
        new_packages, new_basis = self._refresh_basis()
        settings = self._settings.current
        only_cells = self._are_cells(changed) and not new_basis and settings_errors == self._settings.errors
        edited = self._sources.refresh(settings, changed, only_cells)
        if edited is None:
            self._touched = None
            for origin in self._entries.keys() - self._sources.selection.sources.keys():
                self._drop(origin)
        review_all = new_basis or changed is None or shared_names != self._sources.selection.shared_names
        for source in self.sources() if edited is None else edited:
            entry = self._entries.get(source.origin)
            if entry is None:
                entry = self._entries[source.origin] = Entry(source)
                self._load(entry, source, force=True)
            elif review_all or entry.source is not source or entry.imported:
                stale = any(signature(path) != was for path, was in entry.imported.items())
                retry = bool(entry.errors) and changed is None and entry not in self._loading
                self._load(entry, source, force=stale or retry or (new_packages and _uses_packages(entry)))

    def _are_cells(self, paths: frozenset[Path] | None) -> bool:
        return bool(paths) and all(path.is_relative_to(self._components) for path in paths or ())

    def _is_among(self, entry: Entry, paths: frozenset[Path] | None) -> bool:
        """Whether a reload of these paths should wait for a load that was under way. A save waits for no other's."""
        if not paths or not self._are_cells(paths) or self._components in paths:
            return True
        units = unit_names(self._components, paths)
        own = entry.source.read + (entry.serving.source.read if entry.serving else ())
        return any(Path(path).name.removesuffix(".py") in units for path in own)

    def _refresh_basis(self) -> tuple[bool, bool]:
        """Say whether the packages have changed, and whether they or the settings have."""
        self._settings.refresh()
        settings, environment = self._settings.current, Environment.at(self._host.python_path)
        basis = (replace(settings, enabled_components=()) if settings.auto_enable else settings, environment)
        before, self._basis = self._basis, basis
        if basis == before:
            return False, False
        self._supervisor.max_workers = settings.sandbox.max_workers
        self._policies = PolicyMaker(
            settings, environment, installed(environment, self._cache).editable_roots, self._settings.is_trusted
        )
        self._descriptions.stamp = environment.stamp
        if new_packages := before is not None and before[1] != environment:
            importlib.invalidate_caches()
        return new_packages, True

    def _policy(self, source: Source) -> Policy | LoadError:
        try:
            return self._policies.policy(source, self._sources.has_rights(source))
        except CellhostError as error:
            return LoadError(source.origin, "sandbox", str(error))

    def _load(self, entry: Entry, source: Source, force: bool) -> None:
        policy = self._policy(source)
        same_source = _revision(entry.source) == _revision(source)
        entry.source = source
        if same_source and not force and (policy == entry.policy or (policy,) == entry.errors):
            return None
        self._abandon_attempt(entry)
        entry.policy = policy if isinstance(policy, Policy) else None
        entry.imported = {path: signature(path) for path in entry.imported}
        if isinstance(policy, LoadError):
            return self._take(entry, Loaded(source, None, (policy,)))
        # Another process may install its packages.
        entry.imported |= {folder: () for folder in policy.extra_path if not signature(folder)}
        if source.error:
            return self._take(entry, Loaded(source, policy, (LoadError(source.origin, "discover", source.error),)))
        if not (entry.serving or entry.errors):
            if known := self._descriptions.recall(source, policy):
                return self._take(entry, self._loader.load(source, policy, known))
            entry.errors = self._descriptions.recall_stall(source, policy)
            entry.stalled = bool(entry.errors)
        # In a crowd of loads, a worker that stayed would only push out another.
        has_room = len(self._loading) < self._supervisor.max_workers // 2
        self._loading[entry] = self._loads.submit(self._loader.load, source, policy, keep_worker=has_room)

    def _settle(self, entry: Entry, future: Future[Loaded]) -> None:
        if self._loading.get(entry) is future and not future.cancelled():
            del self._loading[entry]
            entry.stalled = False
            self._take(entry, future.result())

    def _settle_late(self, entry: Entry, future: Future[Loaded]) -> None:
        with self._lock:
            self._settle(entry, future)
            self._publish()

    def _take(self, entry: Entry, loaded: Loaded) -> None:
        if entry.source.sandbox:  # Only a rebuild brings `pending` up to date.
            self._touched = None
        elif self._touched is not None:
            self._touched.setdefault(entry, entry.tools)
        if loser := entry.settle(loaded):
            self._retiring.append(loser)
        if entry.imported:
            self._importers.add(entry)
        old = entry.serving
        if old and old is not loaded and (policy := self._policy(old.source)) != old.policy:
            # The last good version serves on, but never with rights that the settings have taken away.
            self._retiring.append(old)
            again = isinstance(policy, Policy) and self._loader.load(
                old.source, policy, replace(old.described, built={}) if old.described else None
            )
            entry.serve(again or None, outdated=True)
        if entry.serving and (crew := entry.serving.crew):
            crew.on_described = partial(self._correct, entry, crew)

    def _correct(self, entry: Entry, crew: Crew, description: Description) -> None:
        serving = entry.serving
        if serving and serving.crew is crew and (fresh := self._loader.corrected(serving, description)):
            with self._lock:
                if entry.serving is serving:
                    self._touched = None
                    entry.errors += fresh.errors
                    entry.serve(fresh, entry.outdated)
                    self._publish()

    def _abandon_attempt(self, entry: Entry) -> None:
        attempt, entry.stalled = self._loading.pop(entry, None), False
        if attempt and not attempt.cancel():
            attempt.add_done_callback(lambda done: done.result().retire())

    def _drop(self, origin: str) -> None:
        entry = self._entries.pop(origin)
        self._importers.discard(entry)
        self._abandon_attempt(entry)
        if entry.serving:
            self._retiring.append(entry.serving)
            entry.serving = None

    def _publish(self) -> None:
        before = self.snapshot
        if before.closed:
            return
        step = None if self._touched is None else patched(before, self._touched)
        self._touched = {}
        starting: list[Entry] = []
        if step is None:
            others = [*self._settings.errors, *self._plugins.errors, *self._sources.errors]
            step = rebuilt(before, self._entries.values(), self._settings.current, others)
            starting = [entry for entry in self._entries.values() if entry.source.pending]
            connecting = (entry for entry in self._loading if entry.source.sandbox)
            self.pending = [tool_name(entry.source.name) for entry in (*starting, *connecting)]
        after, change = step
        changed = change != RegistryChange(after.version) or after.errors != before.errors or not before.version
        if changed:
            self.snapshot = after
        self._published.notify_all()
        self._retire()
        if changed:
            self._announce(change, {*after.errors}.difference(before.errors, *(entry.errors for entry in starting)))

    def _retire(self) -> None:
        while self._retiring:
            self._retiring.pop().retire()

    def _announce(self, change: RegistryChange, new_errors: set[LoadError]) -> None:
        for error in new_errors:
            _log.warning("%s", error)
        self._plugins.notify("cellhost_registry_changed", host=self._host, change=change)
        for listener in list(self.listeners):
            try:
                listener(change)
            except Exception:
                _log.exception("A registry listener failed")


def _revision(source: Source) -> tuple[object, ...]:
    return source.revision, source.error, source.module, source.class_name, source.kind, source.files


def _uses_packages(entry: Entry) -> bool:
    """Whether an install could change this source's outcome now. A running cell keeps its state."""
    return entry.source.sandbox is None and bool(entry.errors or any(tool.info.spec.warnings for tool in entry.tools))
