"""Keeps the snapshot in step with what the discovery hooks report.

The lock guards the steps of `State` alone. Discovery, loads, questions and announcements all run outside it.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Protocol, TypeVar

from cellhost.cell import running
from cellhost.plugins import Plugins
from cellhost.pool.pacing import usable_cores
from cellhost.pool.supervisor import Supervisor
from cellhost.records.approvals import Answer, Approval
from cellhost.records.calls import Call
from cellhost.records.policies import Grant, Policy
from cellhost.records.remedies import Remedy
from cellhost.records.scopes import Scope
from cellhost.records.sources import CellInfo, RegistryChange, Source, WatchedFolder
from cellhost.records.specs import Description
from cellhost.registry.announcer import Announcer
from cellhost.registry.authorship import Authorship
from cellhost.registry.conditions import Conditions
from cellhost.registry.descriptions import Descriptions
from cellhost.registry.entries import Entries
from cellhost.registry.entry import Attempt, Entry
from cellhost.registry.installer import Installer
from cellhost.registry.loading import Loaded, SourceLoader
from cellhost.registry.names import NameOwners
from cellhost.registry.snapshot import Snapshot
from cellhost.registry.sources import Discovery, Sources
from cellhost.registry.state import Reload, State
from cellhost.registry.waiting import Waiters
from cellhost.sandbox.base import Sandbox
from cellhost.settings.live import LiveSettings
from cellhost.settings.places import state_path
from cellhost.system import deadlines
from cellhost.system.cache import Cache
from cellhost.system.uninterrupted import uninterrupted

_Value = TypeVar("_Value")
_LOADS_AT_ONCE = 16
"""Or twice the cores, if that is more. `Pacer` decides how many of them import at a time."""


class HostView(Protocol):
    """What the registry needs of its host. Hooks are given the host itself."""

    home: Path
    python_path: tuple[str, ...]

    def ask(self, approval: Approval, call: Call | None = None) -> Answer | None: ...


class Registry:
    def __init__(
        self,
        host: HostView,
        settings: LiveSettings,
        plugins: Plugins,
        supervisor: Supervisor,
        cache: Cache,
        inherited: Snapshot | None = None,
    ) -> None:
        """`inherited` is the parent's snapshot after a fork. Its version and its last good sources carry on."""
        self.listeners: list[Callable[[RegistryChange], object]] = []
        self.authorship = Authorship(lambda: settings.current)
        self.names = NameOwners(
            lambda: state_path(settings.current, "names.json"),
            self.authorship.is_by_model,
            inherited.owners if inherited else None,
        )
        self._host = host
        self._settings = settings
        self._supervisor = supervisor
        self._conditions = Conditions(settings, cache)
        self._sources = Sources(host, plugins)
        self._installer = Installer(host.home, host.ask)
        descriptions = Descriptions(cache, lambda: self._conditions.packages_stamp)
        self._entries = Entries(
            descriptions,
            lambda source: self._conditions.policies.policy(source, self._sources.has_rights(source)),
            self._installer.why_missing,
            self.authorship.is_by_model,
            inherited.loaded_cells() if inherited else [],
        )
        self._loader = SourceLoader(
            plugins, supervisor, settings, descriptions, self.remedy, self._conditions.policy_for
        )
        self._announcer = Announcer(partial(plugins.notify, "cellhost_registry_changed", host=host), self.listeners)
        self._state = State(
            settings,
            self._conditions,
            self._sources,
            self._entries,
            self.names,
            self._announcer,
            self._follow_up,
            inherited,
        )
        self._threads = ThreadPoolExecutor(max(_LOADS_AT_ONCE, 2 * usable_cores()), "cellhost-load")
        self._loading_threads: set[int] = set()
        self._waiters = Waiters()
        self._lock = threading.Lock()

    @property
    def snapshot(self) -> Snapshot:
        return self._state.snapshot

    @property
    def pending(self) -> list[str]:
        """How the names will start of the tools that are worth a short wait, as their source is still starting."""
        return self._state.pending

    def sync(
        self,
        changed: Iterable[Path] | None = None,
        patience: float | None = None,
        on_progress: Callable[[int, int], object] | None = None,
    ) -> None:
        """Bring the registry up to date, as one new version, and then ask about the packages that cells lack.

        Loads that outlast `patience` go on in the background, and each makes a version of its own.
        """
        reload = Reload(None if changed is None else frozenset(changed))
        try:
            if discovery := self._locked(partial(self._state.begin, reload, self._host.python_path)):
                self._sources.ask(discovery)
                self._locked(partial(self._start_loads, reload, discovery))
                if threading.get_ident() not in self._loading_threads:  # A load's hook would wait for itself.
                    self._wait_for(reload.entries, patience, on_progress)
            self._end(reload)
        except BaseException:
            _in_background(self._end, reload)
            raise
        if reload.lacking_packages:
            self._offer_installs(reload, patience)

    def lacks_packages(self, tool: str) -> bool:
        """Whether the tool may be missing only because nobody has agreed to install its packages."""
        failure = self.snapshot.failure_of(tool)
        return tool not in self.snapshot.tools and failure is not None and failure.stage == "install"

    def install_for(self, call: Call) -> None:
        """Ask this call's approver about the packages that its tool lacks, and load the tool after a yes."""
        failure = self.snapshot.failure_of(call.tool)
        self._install([entry for entry in self._entries if failure in entry.errors], call)

    def confined_policy(self, source: Source, scope: Scope, extra: Grant | None = None) -> Policy:
        owners = self._conditions.policies.policy(source, confined=True, extra=extra)
        return self._conditions.policy_for(source, owners, scope)

    def open_sandbox(self, source: Source, scope: Scope, extra: Grant | None = None) -> Sandbox:
        return self._loader.open_sandbox(source, self.confined_policy(source, scope, extra))

    def load_with(self, source: Source, grant: Grant) -> Loaded:
        """A private copy of a source with more rights, for one call. The caller retires it."""
        return self._loader.load(source, self._conditions.policies.policy(source, extra=grant), private=True)

    def remedy(self, source: Source, wanted: Grant, extra: Grant | None = None) -> Remedy | None:
        return self._conditions.policies.remedy(source, wanted, self._sources.has_rights(source), extra)

    def check_grant(self, grant: Grant) -> None:
        self._conditions.policies.check(grant)

    def may_bring(self, tool: str) -> bool:
        """Whether the tool may belong to a source that is still starting."""
        return tool not in self.snapshot.tools and any(str(tool).startswith(name) for name in self.pending)

    def wait_for_sources(self, seconds: float, tool: str | None = None) -> None:
        self._waiters.wait(lambda: not (self.may_bring(tool) if tool else self._state.is_connecting), seconds)

    def loaded_cells(self) -> list[CellInfo]:
        """Those that are switched off too."""
        return self.snapshot.loaded_cells()

    def is_switched_off(self, tool: str) -> bool:
        unlisted = {source.name for source in self._sources.discovered} - {source.name for source in self.sources()}
        return tool in unlisted or any(cell.name == tool for cell in self.snapshot.unserved)

    def outside_paths(self) -> list[str]:
        """The package folders, the editable files that cells import, and the paths that plugins have watched."""
        return [*self._host.python_path, *self._entries.imported_paths(), *self._sources.watched_paths()]

    def watched_folders(self) -> list[WatchedFolder]:
        return self._sources.watched_folders(self._settings.current)

    def sources(self) -> list[Source]:
        return list(self._sources.selection.sources.values())

    def close(self) -> None:
        self._locked(self._state.close)
        # `cancel_futures` would empty the queue without waking a `sync` that waits for the loads in it.
        self._threads.shutdown(wait=False)

    def _locked(self, step: Callable[[], _Value]) -> _Value:
        """Take a step under the lock, and then stop the workers that it has put out of service."""

        def take_step() -> _Value:
            with self._lock:
                value = step()
                retired = self._entries.take_retired()
            for loaded in retired:
                loaded.retire()
            self._waiters.wake()
            return value

        return uninterrupted(take_step)

    def _start_loads(self, reload: Reload, discovery: Discovery) -> None:
        self._supervisor.max_workers = self._settings.current.sandbox.max_workers
        for batch in self._state.plan(reload, discovery):
            try:
                self._threads.submit(self._load, reload, batch)
            except RuntimeError:  # There are no threads to be had.
                self._state.finish(reload, batch)

    def _wait_for(
        self, entries: list[Entry], patience: float | None, on_progress: Callable[[int, int], object] | None
    ) -> None:
        deadline = None if patience is None else monotonic() + patience
        awaited = [entry for entry in entries if not entry.needs_no_wait()]
        for done, entry in enumerate(awaited):
            if on_progress:
                on_progress(done, len(awaited))
            self._waiters.wait(entry.needs_no_wait, None if deadline is None else deadline - monotonic())

    def _end(self, reload: Reload) -> None:
        self._locked(partial(self._state.end, reload))
        self._announcer.deliver()

    def _load(self, reload: Reload, attempts: list[Attempt]) -> None:
        self._loading_threads.add(threading.get_ident())
        try:
            for attempt in attempts:
                attempt.run(self._loader)
        finally:
            self._loading_threads.discard(threading.get_ident())
            is_late = self._locked(partial(self._state.finish, reload, attempts))
        if is_late:
            self._announcer.deliver()

    def _follow_up(self, entry: Entry) -> None:
        if (loaded := entry.serving) and loaded.workers:
            loaded.workers.on_described = partial(self._correct, entry, loaded)
        if entry.retry_seconds:
            entry.retry = deadlines.after(entry.retry_seconds, partial(_in_background, self._retry, [entry], 0))

    def _correct(self, entry: Entry, loaded: Loaded, description: Description) -> None:
        """A worker may describe its cell differently from the one that was asked."""
        serving = entry.serving
        if serving and serving.workers is loaded.workers and (fresh := self._loader.corrected(serving, description)):
            self._locked(partial(self._state.correct, entry, serving, fresh))
            self._announcer.deliver()

    def _offer_installs(self, reload: Reload, patience: float | None) -> None:
        current, entries = running.get(), reload.lacking_packages
        call = current.call if current and current.call and id(current.call.host) == id(self._host) else None
        if call is None and reload.paths is not None:  # The call that saved such a cell asks its own approver.
            entries = [entry for entry in entries if not self.authorship.is_by_model(entry.source)]
        if patience is None:
            self._install(entries, call)
        else:
            _in_background(self._install, entries, call)

    def _install(self, entries: list[Entry], call: Call | None) -> None:
        if tried := [entry for entry in entries if self._installer.offer(entry.source, entry.missing_packages, call)]:
            self._retry(tried)

    def _retry(self, entries: list[Entry], patience: float | None = None) -> None:
        for entry in entries:
            entry.is_due = True
        self.sync((), patience)


def _in_background(work: Callable[..., object], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, name="cellhost-reload", daemon=True).start()
