"""One call: who made it, what they may do, and what it can reach of its host and of the loop that made it."""

import logging
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from time import monotonic
from typing import Any, Protocol, TypedDict, Unpack

from msgspec import Struct, field

from cellhost.errors import CallError, Result
from cellhost.records.approvals import Answer, Approval, Approver
from cellhost.records.cache import CacheApi
from cellhost.records.cancellation import Cancellation
from cellhost.records.plugins import PluginInfo
from cellhost.records.policies import Grant, Policy
from cellhost.records.remedies import Remedy
from cellhost.records.requests import HostRequest
from cellhost.records.results import Progress
from cellhost.records.scopes import OWNER, Scope
from cellhost.records.secrets import Secrets
from cellhost.records.settings import ModelSettings, Settings
from cellhost.records.sources import CellInfo, LoadError, RegistryChange, Source

_log = logging.getLogger("cellhost")


class ParentLoop(Hashable, Protocol):
    """The agent loop that made a call, as that call sees it. `AgentLoop` explains each member."""

    depth: int
    run_id: str
    system_prompt: str | None
    settings: ModelSettings
    request_options: dict[str, Any]

    @property
    def conversations(self) -> Any: ...
    @property
    def client(self) -> Any: ...
    @property
    def address(self) -> str: ...
    def user_text(self) -> str: ...


class CallOptions(TypedDict, total=False):
    """The keywords of `Host.call` and `Host.acall`. `Call` explains each."""

    session_id: str | None
    platform_context: Mapping[str, Any] | None
    allowed_tools: Iterable[str] | None
    on_progress: Callable[[Progress], object] | None
    on_start: Callable[[], object] | None
    approve: Approver | None
    cancellation: Cancellation | None
    parent: ParentLoop | None


class ToolHost(Protocol):
    """What every caller of tools needs of a host."""

    @property
    def version(self) -> int: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def secrets(self) -> Secrets: ...
    def cell(self, tool: str) -> CellInfo | None: ...
    def cells(self) -> dict[str, CellInfo]: ...
    def errors(self) -> list[LoadError]: ...
    def call(self, tool: str, arguments: Any = None, **options: Unpack[CallOptions]) -> Result: ...


class HostApi(ToolHost, Protocol):
    """A host, as hooks and the cells that run in it see it. `Host` explains each member."""

    home: Path
    python_path: tuple[str, ...]

    @property
    def cache(self) -> CacheApi: ...
    def tools(self) -> list[dict[str, Any]]: ...
    def loaded_cells(self) -> list[CellInfo]: ...
    def name_owners(self) -> dict[str, str]: ...
    def sources(self) -> list[Source]: ...
    def warnings(self) -> list[str]: ...
    def plugins(self) -> list[PluginInfo]: ...
    async def acall(self, tool: str, arguments: Any = None, **options: Unpack[CallOptions]) -> Result: ...
    def ask(self, approval: Approval, call: "Call | None" = None) -> Answer | None: ...
    def grant(self, source_name: str, grant: Grant, *, remember: bool = False) -> None: ...
    def reload(self, paths: Iterable[str | os.PathLike[str]] | None = None) -> None: ...
    def subscribe(self, listener: Callable[[RegistryChange], object]) -> Callable[[], None]: ...
    def policy(self, source: Source, scope: Scope = OWNER, extra: Grant | None = None) -> Policy: ...
    def open_sandbox(self, source: Source, scope: Scope = OWNER, extra: Grant | None = None) -> Any: ...
    def remedy(self, source: Source, wanted: Grant, extra: Grant | None = None) -> Remedy | None: ...
    def agent(self, **options: Any) -> Any: ...
    def start_background(self, agent: ParentLoop | None = None) -> None: ...


class Call(Struct, kw_only=True, eq=False):
    """A call in progress, as hooks, sandboxes and cells in the host see it."""

    host: HostApi
    tool: str
    scope: Scope = OWNER
    """Whose workers, folders and stores the call uses."""
    command: str = ""
    arguments: dict[str, Any] = {}
    """Coerced and checked, without the one that named the command."""
    session_id: str | None = None
    platform_context: dict[str, Any] | None = None
    allowed_tools: frozenset[str] | None = None
    """The tools that the caller may use. None is all of them."""
    on_progress: Callable[[Progress], object] | None = None
    on_start: Callable[[], object] | None = None
    """Told that the command has any approval that it needs, and is about to join its cell's queue."""
    approve: Approver | None = None
    """The caller's own way to ask a person, tried before the host's."""
    cancellation: Cancellation = field(default_factory=Cancellation)
    parent: ParentLoop | None = None
    """The loop that made the call, if one did."""
    on_request: Callable[[HostRequest], Result | CallError] | None = None
    """Answers the worker's requests, while the call has one to itself. It raises if that worker has been killed."""
    created: float = field(default_factory=monotonic)
    """When the call was made, by `time.monotonic`."""

    def report(self, progress: Progress) -> None:
        """Pass progress to the caller, whose faulty listener mustn't fail the command."""
        try:
            if self.on_progress:
                self.on_progress(progress)
        except Exception:
            _log.exception("on_progress failed")

    def require_approval(self, approval: Approval) -> Answer:
        """Ask a person, and fail the call as `denied` unless they agree."""
        answer = None if self.cancellation.cancelled else self.host.ask(approval, self)
        if self.cancellation.cancelled:
            message = f"The call was cancelled before this was approved, so it didn't run: {approval.question}"
            raise CallError("denied", message, cancelled=True)
        if answer:
            return answer
        verdict = "Nobody could be asked to approve this" if answer is None else "The user said no to this"
        raise CallError("denied", f"{verdict}: {approval.question} {approval.remedy}".rstrip())

    def narrow(self, tools: Iterable[str] | None) -> frozenset[str] | None:
        """Those of `tools` that the caller may use too."""
        if tools is None:
            return self.allowed_tools
        return frozenset(tools) if self.allowed_tools is None else self.allowed_tools.intersection(tools)

    def call(self, tool: str, arguments: Mapping[str, Any] | str | None = None) -> Result:
        """Call another tool for the same caller, with the same rights."""
        return self.host.call(
            tool,
            arguments,
            session_id=self.session_id,
            platform_context=self.platform_context,
            allowed_tools=self.allowed_tools,
            approve=self.approve,
            cancellation=self.cancellation,
            parent=self.parent,
        )

    def agent(self, *, tools: Iterable[str] | None = None, **options: Any) -> Any:
        """An `AgentLoop` that never has more tools than the caller, and takes its other defaults from it too."""
        return self.host.agent(tools=tools, caller=self, **options)
