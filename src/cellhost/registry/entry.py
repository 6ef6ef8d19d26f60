"""What the registry knows of one source: its newest revision, the load under way, and the last that succeeded."""

from pathlib import Path

from msgspec.structs import replace

from cellhost.records.policies import Policy
from cellhost.records.sources import LoadError, Source
from cellhost.registry.descriptions import Described
from cellhost.registry.loading import Loaded, SourceLoader
from cellhost.registry.snapshot import Tool
from cellhost.system.deadlines import Deadline
from cellhost.system.files import contains, signature

_FIRST_RETRY_SECONDS = 5.0
_LONGEST_RETRY_SECONDS = 3600.0


class Entry:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.order = source.rank, source.name, source.origin
        self.policy: Policy | LoadError | None = None
        """That of the newest attempt, or why it could have none."""
        self.imported: dict[str, tuple[int, ...]] = {}
        """The editable files that the newest attempt read, as they were."""
        self.missing_packages: list[str] = []
        """The folders of its own packages that aren't installed."""
        self.attempt: Attempt | None = None
        self.retry_seconds = 0.0
        """How long to wait before another attempt, if the machine made the last one fail."""
        self.retry: Deadline | None = None
        self.is_due = False
        """Whether it must load again although nothing of it has changed."""
        self.serving: Loaded | None = None
        self.errors: tuple[LoadError, ...] = ()
        self.tools: tuple[Tool, ...] = ()

    @property
    def outdated(self) -> bool:
        return any(tool.info.load_error for tool in self.tools)

    @property
    def is_connecting(self) -> bool:
        return self.source.pending or bool(self.attempt and self.source.sandbox)

    def needs_no_wait(self) -> bool:
        attempt = self.attempt
        return attempt is None or attempt.finished or attempt.hung_before

    def is_made_from(self, path: Path) -> bool:
        own = self.source.paths + (self.serving.source.paths if self.serving else ())
        return any(contains(item.removesuffix(".py"), str(path).removesuffix(".py")) for item in own)

    def may_load_differently(self, new_packages: bool) -> bool:
        """Whether the same code might have another outcome. A running cell keeps its state through an install."""
        has_faults = self.errors or any(tool.info.spec.warnings for tool in self.tools)
        return (
            bool(new_packages and has_faults and self.source.sandbox is None)
            or self.is_due
            or any(signature(path) != was for path, was in self.imported.items())
        )

    def settle(self, loaded: Loaded) -> Loaded | None:
        """Take an attempt's outcome, and give back whichever version lost.

        An edit that breaks a cell which worked is held back whole, so the cells of a source stay in step.
        """
        old = self.serving
        working = {tool.info.spec.key for tool in loaded.tools}
        broke_one = old and loaded.errors and any(tool.info.spec.key not in working for tool in old.tools)
        self.errors = loaded.errors
        later = min(2 * self.retry_seconds, _LONGEST_RETRY_SECONDS) or _FIRST_RETRY_SECONDS
        self.retry_seconds = later if loaded.timeout == "starved" else 0
        if loaded.described:
            self.imported = (self.imported if loaded.errors else {}) | loaded.described.imported
        if broke_one or not loaded.tools:
            self.serve(old, outdated=True)
            return loaded
        self.serve(loaded, outdated=False)
        return old

    def serve(self, loaded: Loaded | None, outdated: bool) -> None:
        self.serving = loaded
        self.tools = loaded.tools if loaded else ()
        if outdated and self.errors:
            note = f"The last good version answered, since the newest didn't load: {self.errors[0]}"
            self.tools = tuple(Tool(replace(tool.info, load_error=note), tool.runner) for tool in self.tools)


class Attempt:
    """One load of an entry. `run` calls hooks and starts workers, so it runs under no lock."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.source = entry.source
        self.policy = entry.policy
        self.known: Described | None = None
        self.hung_before = False
        """Whether it hung in an earlier run, so that no reload should wait for it."""
        self.keep_worker = True
        self.fallback: tuple[Loaded, Policy | LoadError] | None = None
        """The version that serves, if its policy has changed, with the new one."""
        self.outcome: Loaded | None = None
        self.restored: Loaded | None = None
        """The fallback, loaded under its new policy since the outcome was a failure."""
        self.finished = False

    def run(self, loader: SourceLoader) -> None:
        if self.finished or self.entry.attempt is not self:
            return
        if self.outcome is None and isinstance(self.policy, Policy):
            self.outcome = loader.load(self.source, self.policy, self.known, keep_worker=self.keep_worker)
        if self.fallback and self.outcome and (self.outcome.errors or not self.outcome.tools):
            old, policy = self.fallback
            if isinstance(policy, Policy):
                self.restored = loader.load(old.source, policy, old.described and replace(old.described, built={}))
