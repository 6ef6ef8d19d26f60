"""The steps from a round of discovery to the next snapshot. All need the registry's lock, so none runs a hook."""

from collections.abc import Callable
from pathlib import Path

from cellhost.registry.announcer import Announcer
from cellhost.registry.conditions import Conditions
from cellhost.registry.entries import Entries
from cellhost.registry.entry import Attempt, Entry
from cellhost.registry.loading import Loaded
from cellhost.registry.names import NameOwners
from cellhost.registry.publishing import Step, patched, rebuilt, resumed
from cellhost.registry.snapshot import Snapshot
from cellhost.registry.sources import Discovery, Sources
from cellhost.schema.tool import tool_name
from cellhost.settings.live import LiveSettings


class Reload:
    """One request to catch up. The loads that finish before it ends make one version together."""

    def __init__(self, paths: frozenset[Path] | None) -> None:
        self.paths = paths
        self.entries: list[Entry] = []
        """Those whose loads it waits for."""
        self.lacking_packages: list[Entry] = []
        self.ended = False

    def concerns(self, entry: Entry, components: Path) -> bool:
        """A save concerns only the sources that are made from its files, and waits for no other's load."""
        return not self.paths or any(components not in path.parents or entry.is_made_from(path) for path in self.paths)


class State:
    """`on_settled` hears of each entry that has taken an outcome. `inherited` is the parent's snapshot, in a fork."""

    def __init__(
        self,
        settings: LiveSettings,
        conditions: Conditions,
        sources: Sources,
        entries: Entries,
        names: NameOwners,
        announcer: Announcer,
        on_settled: Callable[[Entry], None],
        inherited: Snapshot | None,
    ) -> None:
        self.snapshot = Snapshot()
        self.pending: list[str] = []
        self.is_connecting = False
        self._settings = settings
        self._conditions = conditions
        self._sources = sources
        self._entries = entries
        self._names = names
        self._announcer = announcer
        self._on_settled = on_settled
        self._inherited = inherited

    def begin(self, reload: Reload, python_path: tuple[str, ...]) -> Discovery | None:
        if self.snapshot.closed:
            return None
        self._conditions.refresh(python_path)
        return self._sources.begin(self._settings.current, reload.paths)

    def plan(self, reload: Reload, discovery: Discovery) -> list[list[Attempt]]:
        """Give the loads to start, in batches. Those that need no worker are quick, and share one."""
        if self.snapshot.closed:
            return []
        settings, under_way = self._settings.current, self._entries.attempts()
        started = self._entries.update(self._sources.take(discovery, settings, self._conditions.changes()))
        joined = [attempt for attempt in under_way if reload.concerns(attempt.entry, settings.components_dir)]
        reload.entries = [attempt.entry for attempt in (*started, *joined)]
        reload.lacking_packages = self._entries.take_lacking_packages(reload.paths)
        if reload.ended:  # It was interrupted.
            self._publish()
        known = [attempt for attempt in started if attempt.known]
        unknown = [attempt for attempt in started if not attempt.known]
        # In a crowd of loads, a worker that stayed would only push out another.
        for attempt in unknown[max(0, settings.sandbox.max_workers // 2 - len(under_way)) :]:
            attempt.keep_worker = False
        return ([known] if known else []) + [[attempt] for attempt in unknown]

    def finish(self, reload: Reload, attempts: list[Attempt]) -> bool:
        """Says whether they came too late for their reload, and so have made a version of their own."""
        for attempt in attempts:
            self._entries.finish(attempt)
        if reload.ended:
            self._settle(attempts)
        return reload.ended

    def end(self, reload: Reload) -> None:
        reload.ended = True
        self._settle([entry.attempt for entry in reload.entries if entry.attempt and entry.attempt.finished])

    def correct(self, entry: Entry, serving: Loaded, fresh: Loaded) -> None:
        if entry.serving is serving:
            self._entries.correct(entry, fresh)
            self._publish()

    def close(self) -> None:
        self.snapshot = Snapshot(self.snapshot.version, errors=self.snapshot.errors, closed=True)
        self.pending, self.is_connecting = [], False
        self._entries.keep_only(())
        self._entries.take_edits()

    def _settle(self, attempts: list[Attempt]) -> None:
        for attempt in filter(self._entries.settle, attempts):
            self._on_settled(attempt.entry)
        self._publish()

    def _publish(self) -> None:
        before = self.snapshot
        if before.closed:
            return
        edits, connecting = self._entries.take_edits(), None
        step = None if edits is None else patched(before, edits)
        if step is None:
            step, connecting = self._rebuild(), [entry for entry in self._entries if entry.is_connecting]
        if self._inherited:
            step, before, self._inherited = resumed(self._inherited, step[0]), self._inherited, None
        self.snapshot, change = step
        if connecting is not None:  # Only now, since a reader that finds nothing pending turns to the snapshot.
            retrying = (attempt.entry for attempt in self._entries.attempts() if attempt.hung_before)
            self.pending = [tool_name(entry.source.name) for entry in (*connecting, *retrying)]
            self.is_connecting = bool(connecting)
        if change:
            expected = (entry.errors for entry in connecting or ())
            self._announcer.add(change, {*self.snapshot.errors}.difference(before.errors, *expected))

    def _rebuild(self) -> Step:
        entries = list(self._entries)
        names = self._names.assign(entries, self._settings.current, complete=not self._sources.failures)
        return rebuilt(self.snapshot, entries, names, [*self._settings.errors, *self._sources.errors])
