"""Decides which entries must load again, and takes the outcomes. It runs no hook, and is used under one lock."""

from collections.abc import Callable, Collection, Container, Iterator
from operator import attrgetter
from pathlib import Path

from cellhost.errors import CellhostError
from cellhost.records.policies import Policy
from cellhost.records.sources import CellInfo, LoadError, Source
from cellhost.records.specs import Stage
from cellhost.registry.descriptions import Descriptions
from cellhost.registry.entry import Attempt, Entry
from cellhost.registry.loading import Loaded
from cellhost.registry.snapshot import Tool
from cellhost.registry.sources import Update
from cellhost.system.files import signature

_loaded_by = attrgetter("revision", "error", "module", "class_name", "built_in", "files")


class Entries:
    def __init__(
        self,
        descriptions: Descriptions,
        policy_of: Callable[[Source], Policy],
        why_packages_are_missing: Callable[[Source, str], str],
        is_by_model: Callable[[Source], bool],
        last_good: Collection[CellInfo] = (),
    ) -> None:
        """`last_good` has what to fall back on for sources that have changed since, and fail at their first load."""
        self._is_by_model = is_by_model
        self._last_good = {cell.source.origin: cell for cell in last_good if cell.source.sandbox is None}
        self._descriptions = descriptions
        self._policy_of = policy_of
        self._why_packages_are_missing = why_packages_are_missing
        self._by_origin: dict[str, Entry] = {}
        self._loading: dict[Entry, Attempt] = {}
        self._importers: set[Entry] = set()
        """The few that depend on files elsewhere, so that neither a poll nor a save need look at the rest."""
        self._newly_lacking: set[Entry] = set()
        self._edits: dict[Entry, tuple[Tool, ...]] | None = None
        self._replaced: list[Loaded] = []
        """Versions that the snapshot may still hold."""
        self._retired: list[Loaded] = []

    def __iter__(self) -> Iterator[Entry]:
        return iter(list(self._by_origin.values()))

    def attempts(self) -> list[Attempt]:
        return list(self._loading.values())

    def imported_paths(self) -> list[str]:
        return [path for entry in self._importers.copy() for path in entry.imported]

    def take_lacking_packages(self, paths: Collection[Path] | None) -> list[Entry]:
        """Those that have just come to lack packages, and those that still do and are made from these paths."""
        new, self._newly_lacking = self._newly_lacking, set()
        lacking = sorted((entry for entry in self._importers if entry.missing_packages), key=attrgetter("order"))
        return [entry for entry in lacking if entry in new or paths is None or any(map(entry.is_made_from, paths))]

    def update(self, update: Update) -> list[Attempt]:
        """Give the attempts that must now be run."""
        if update.complete:
            self.keep_only({source.origin for source in update.sources})
        return [attempt for source in update.sources if (attempt := self._review(source, update))]

    def keep_only(self, origins: Container[str]) -> None:
        self._edits = None
        for origin in [origin for origin in self._by_origin if origin not in origins]:
            entry = self._by_origin.pop(origin)
            self._importers.discard(entry)
            self._abandon_attempt(entry)
            self._replace(entry.serving)
            entry.serving = None

    def finish(self, attempt: Attempt) -> None:
        if not attempt.finished and attempt.entry.attempt is not attempt:
            self._discard(attempt)
        attempt.finished = True

    def settle(self, attempt: Attempt) -> bool:
        """Take a finished attempt's outcome. False if that has been done, or a newer attempt has taken its place."""
        entry = attempt.entry
        if entry.attempt is not attempt:
            return False
        entry.attempt = None
        del self._loading[entry]
        if attempt.source.sandbox or attempt.hung_before:  # Only a rebuild notices that it is no longer starting.
            self._edits = None
        elif self._edits is not None:
            self._edits.setdefault(entry, entry.tools)
        outcome = attempt.outcome or _failed(attempt.source, "sandbox", "Its load was cut short.")
        self._replace(entry.settle(outcome))
        if attempt.fallback and entry.serving is not outcome:
            # The last good version serves on, but never with rights that the settings have taken away.
            self._replace(entry.serving)
            entry.serve(attempt.restored, outdated=True)
        else:
            self._replace(attempt.restored)
        if entry.imported:
            self._importers.add(entry)
        return True

    def correct(self, entry: Entry, fresh: Loaded) -> None:
        self._edits = None
        entry.errors += fresh.errors
        entry.serve(fresh, entry.outdated)

    def take_edits(self) -> dict[Entry, tuple[Tool, ...]] | None:
        """For the next snapshot: the tools that each edited entry had, or None if more than edits has happened."""
        edits, self._edits = self._edits, {}
        self._retired += self._replaced
        self._replaced = []
        return edits

    def take_retired(self) -> list[Loaded]:
        retired, self._retired = self._retired, []
        return retired

    def _review(self, source: Source, update: Update) -> Attempt | None:
        entry = self._by_origin.get(source.origin)
        if entry is None:
            entry = self._by_origin[source.origin] = Entry(source)
        elif not (update.new_policies or entry.source is not source or entry.imported or entry.is_due):
            return None
        is_edited = entry.source is not source and _loaded_by(entry.source) != _loaded_by(source)
        entry.source, policy = source, self._policy(source)
        fallback = self._fallback(entry, policy)
        if (
            is_edited
            or policy != entry.policy
            or (fallback and not (entry.attempt and entry.attempt.fallback == fallback))
            or (update.retry_failures and entry.errors and not entry.attempt)
            or entry.may_load_differently(update.new_packages)
        ):
            return self._begin(entry, policy, fallback)
        return None

    def _policy(self, source: Source) -> Policy | LoadError:
        try:
            return self._policy_of(source)
        except CellhostError as error:
            return LoadError(source.origin, "sandbox", str(error))

    def _fallback(self, entry: Entry, policy: Policy | LoadError) -> tuple[Loaded, Policy | LoadError] | None:
        inherited = self._last_good.pop(entry.source.origin, None)
        if inherited and _loaded_by(inherited.source) == _loaded_by(entry.source):
            return None
        old = Loaded(inherited.source, inherited.policy) if inherited else entry.serving
        if old and old.source is not entry.source:
            policy = self._policy(old.source)
        if old is None or (policy == old.policy and not inherited):
            return None
        is_on_disk = old.source.revision == entry.source.revision
        if not is_on_disk and _widens(old.policy, policy) and self._is_by_model(old.source):
            # The person who gave the rights could read only the code on disk.
            return old, LoadError(old.source.origin, "sandbox", "Its last good version can't have the new rights.")
        return old, policy

    def _begin(
        self, entry: Entry, policy: Policy | LoadError, fallback: tuple[Loaded, Policy | LoadError] | None
    ) -> Attempt | None:
        self._abandon_attempt(entry)
        own_packages = policy.extra_path if isinstance(policy, Policy) and not entry.source.error else ()
        missing = [folder for folder in own_packages if not signature(folder)]
        if missing != entry.missing_packages:
            self._newly_lacking.add(entry)
        entry.policy, entry.missing_packages, entry.is_due = policy, missing, False
        # Another process may install its packages.
        entry.imported = {path: signature(path) for path in entry.imported} | dict.fromkeys(entry.missing_packages, ())
        if entry.imported:
            self._importers.add(entry)
        attempt = entry.attempt = self._loading[entry] = Attempt(entry)
        attempt.fallback = fallback
        attempt.outcome = self._certain_failure(entry, policy)
        if attempt.outcome and not fallback:
            self.settle(attempt)
            return None
        if isinstance(policy, Policy) and not (entry.serving or entry.errors):
            attempt.known = self._descriptions.recall(entry.source, policy)
            entry.errors = () if attempt.known else self._descriptions.recall_hang(entry.source, policy)
            attempt.hung_before = bool(entry.errors)
        return attempt

    def _certain_failure(self, entry: Entry, policy: Policy | LoadError) -> Loaded | None:
        source = entry.source
        if isinstance(policy, LoadError):
            return Loaded(source, None, (policy,))
        if source.error:
            return _failed(source, "discover", source.error)
        if entry.missing_packages:
            return _failed(source, "install", self._why_packages_are_missing(source, entry.missing_packages[0]))
        return None

    def _abandon_attempt(self, entry: Entry) -> None:
        if entry.retry:
            entry.retry.cancel()
        attempt, entry.attempt = self._loading.pop(entry, None), None
        if attempt and attempt.finished:
            self._discard(attempt)

    def _discard(self, attempt: Attempt) -> None:
        self._retired += filter(None, (attempt.outcome, attempt.restored))

    def _replace(self, loaded: Loaded | None) -> None:
        if loaded:
            self._replaced.append(loaded)


def _widens(old: Policy | None, new: Policy | LoadError) -> bool:
    if old is None or isinstance(new, LoadError):
        return False
    paths_and_names = ((old.read, new.read), (old.write, new.write), (old.env, new.env))
    connections = ((old.hosts, new.hosts), (old.sockets, new.sockets), (old.hidden_keys, new.hidden_keys))
    gains = (new.trusted > old.trusted, new.network > old.network, new.config and new.config != old.config)
    return any(gains) or any({*after} - {*before} for before, after in paths_and_names + connections)


def _failed(source: Source, stage: Stage, message: str) -> Loaded:
    return Loaded(source, None, (LoadError(source.origin, stage, message),))
