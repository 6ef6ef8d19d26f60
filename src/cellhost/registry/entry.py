"""What the registry knows of one source: its newest revision, and the last one that loaded."""

from msgspec.structs import replace

from cellhost.records.policies import Policy
from cellhost.records.sources import LoadError, Source
from cellhost.registry.loading import Loaded
from cellhost.registry.selection import order_of
from cellhost.registry.snapshot import Tool


class Entry:
    def __init__(self, source: Source) -> None:
        self.order = order_of(source)
        self.source = source
        self.policy: Policy | None = None
        self.imported: dict[str, tuple[int, ...]] = {}
        """The editable files that the newest attempt read, as they were."""
        self.stalled = False
        """Whether the attempt under way is a retry of one that ran out of time."""
        self.serving: Loaded | None = None
        self.errors: tuple[LoadError, ...] = ()
        self.tools: tuple[Tool, ...] = ()

    def settle(self, loaded: Loaded) -> Loaded | None:
        """Take an attempt's outcome, and give back whichever version lost.

        An edit that breaks a cell which worked is held back whole, so the cells of a source stay in step.
        """
        old = self.serving
        working = {tool.info.spec.class_name for tool in loaded.tools}
        broke_one = old and loaded.errors and any(tool.info.spec.class_name not in working for tool in old.tools)
        self.errors = loaded.errors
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

    @property
    def outdated(self) -> bool:
        return any(tool.info.load_error for tool in self.tools)
