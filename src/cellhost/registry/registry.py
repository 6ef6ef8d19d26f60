"""Keeps the snapshot in step with what the discovery hooks report."""

import importlib
import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cellhost.cache import Cache
from cellhost.discovery.distributions import installed
from cellhost.environment import Environment
from cellhost.errors import CellhostError
from cellhost.files import signature
from cellhost.plugins import Plugins
from cellhost.records import CellInfo, LoadError, Policy, RegistryChange, Source
from cellhost.registry.descriptions import Descriptions
from cellhost.registry.entry import Entry
from cellhost.registry.loading import Loaded, SourceLoader
from cellhost.registry.selection import Selection, claim_names, enabled, select
from cellhost.registry.snapshot import Snapshot
from cellhost.sandbox.base import Sandbox
from cellhost.sandbox.dependencies import Installer
from cellhost.sandbox.policy import PolicyMaker, Remedy
from cellhost.sandbox.runners import Crew
from cellhost.sandbox.supervisor import Supervisor
from cellhost.schema.tool import tool_name
from cellhost.settings.live import LiveSettings
from cellhost.settings.model import Settings
from cellhost.worker.protocol import Description, Grant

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
        self._discoverers = plugins.callers("cellhost_discover")
        self._discovered: dict[str, list[Source]] = {}
        self._discovery_errors: list[LoadError] = []
        self._selection = Selection({}, [], frozenset())
        self._entries: dict[str, Entry] = {}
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
            starting = self._basis is None
            attempts = self._start_loads(paths)
            if not starting and paths is None:
                attempts = {entry: entry.attempt for entry in self._entries.values() if entry.attempt}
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
        return self._policies.remedy(source, wanted, source.name not in self._selection.shared_names, extra)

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
        unlisted = (
            source.name
            for found in list(self._discovered.values())
            for source in found
            if source.origin not in self._selection.sources
        )
        return any(cell.name == tool for cell in self.loaded_cells()) or (
            not self._settings.current.auto_enable and tool in unlisted
        )

    def editable_files(self) -> list[str]:
        return [path for entry in list(self._entries.values()) for path in entry.imported]

    def sources(self) -> list[Source]:
        return list(self._selection.sources.values())

    def close(self) -> None:
        with self._lock:
            self.snapshot = Snapshot(self.snapshot.version, errors=self.snapshot.errors, closed=True)
            for origin in list(self._entries):
                self._drop(origin)
            self._retire()
        self._loads.shutdown(wait=False, cancel_futures=True)

    def _start_loads(self, changed: frozenset[Path] | None) -> dict[Entry, Future[Loaded]]:
        new_packages, new_basis = self._refresh_basis()
        shared_before = self._selection.shared_names
        self._selection = select(self._discover(changed), self._settings.current)
        sources = self._selection.sources
        for origin in self._entries.keys() - sources.keys():
            self._drop(origin)
        review_all = new_basis or changed is None or shared_before != self._selection.shared_names
        attempts = {}
        for origin, source in sources.items():
            entry = self._entries.get(origin)
            if entry is None:
                entry = self._entries[origin] = Entry(source)
                self._load(entry, source, force=True)
            elif review_all or entry.source is not source or entry.imported:
                edited = any(signature(path) != was for path, was in entry.imported.items())
                retry = bool(entry.errors) and changed is None and not entry.attempt
                self._load(entry, source, force=edited or retry or (new_packages and _uses_packages(entry)))
            if entry.attempt and entry.source is source:
                attempts[entry] = entry.attempt
        return attempts

    def _refresh_basis(self) -> tuple[bool, bool]:
        """Say whether the packages have changed, and whether they or the settings have."""
        self._settings.refresh()
        settings, environment = self._settings.current, Environment.current()
        basis = (replace(settings, enabled_components=()), environment)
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

    def _discover(self, changed: frozenset[Path] | None) -> list[Source]:
        self._discovery_errors = []
        for name, discover in self._discoverers.items():
            try:
                answers = discover(settings=self._settings.current, host=self._host, changed=changed)
                found = [source for answer in answers for source in answer]
                if not all(type(source) is Source for source in found):
                    raise TypeError("cellhost_discover must give Source objects")
                self._discovered[name] = found
            except Exception as error:
                self._discovery_errors.append(LoadError(f"plugin {name}", "discover", self._plugins.blame(error)))
        return [source for found in self._discovered.values() for source in found]

    def _policy(self, source: Source) -> Policy | LoadError:
        try:
            return self._policies.policy(source, source.name not in self._selection.shared_names)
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
        entry.attempt = self._loads.submit(self._loader.load, source, policy)

    def _settle(self, entry: Entry, future: Future[Loaded]) -> None:
        if entry.attempt is future and not future.cancelled():
            entry.attempt, entry.stalled = None, False
            self._take(entry, future.result())

    def _settle_late(self, entry: Entry, future: Future[Loaded]) -> None:
        with self._lock:
            self._settle(entry, future)
            self._publish()

    def _take(self, entry: Entry, loaded: Loaded) -> None:
        if loser := entry.settle(loaded):
            self._retiring.append(loser)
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
                    entry.errors += fresh.errors
                    entry.serve(fresh, entry.outdated)
                    self._publish()

    def _abandon_attempt(self, entry: Entry) -> None:
        attempt, entry.attempt, entry.stalled = entry.attempt, None, False
        if attempt and not attempt.cancel():
            attempt.add_done_callback(lambda done: done.result().retire())

    def _drop(self, origin: str) -> None:
        entry = self._entries.pop(origin)
        self._abandon_attempt(entry)
        if entry.serving:
            self._retiring.append(entry.serving)
            entry.serving = None

    def _publish(self) -> None:
        before = self.snapshot
        if before.closed:
            return
        entries = sorted(self._entries.values(), key=attrgetter("order"))
        candidates = enabled((tool for entry in entries for tool in entry.tools), self._settings.current)
        tools, clashes = claim_names(candidates, before.tools)
        failing = [entry for entry in entries if entry.errors]
        errors = [
            *self._settings.errors,
            *self._plugins.errors,
            *self._discovery_errors,
            *self._selection.errors,
            *(error for entry in failing for error in entry.errors),
            *clashes,
        ]
        failures = {entry.source.name: entry.errors[0] for entry in failing if not entry.tools}
        self.pending = [
            tool_name(entry.source.name)
            for entry in entries
            if entry.source.pending or (entry.attempt and entry.source.sandbox)
        ]
        after = Snapshot(before.version + 1, tools, errors, failures)
        change = after.change_from(before)
        changed = change != RegistryChange(after.version) or after.errors != before.errors or not before.version
        if changed:
            self.snapshot = after
        self._published.notify_all()
        self._retire()
        if changed:
            starting = [error for entry in failing if entry.source.pending for error in entry.errors]
            self._announce(change, {*after.errors}.difference(before.errors, starting))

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
