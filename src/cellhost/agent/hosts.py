"""What an agent loop needs of its host, and a run of its loop."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol, Unpack

from cellhost.errors import Result
from cellhost.models.base import Model
from cellhost.records.approvals import Answer, Approval
from cellhost.records.calls import CallOptions, ParentLoop
from cellhost.records.models import ModelExchange
from cellhost.records.secrets import Secrets
from cellhost.records.settings import ModelSettings, Settings
from cellhost.records.sources import CellInfo, LoadError

LoopApprover = Callable[[Approval], Answer | Awaitable[Answer | None] | None]


class LoopHost(Protocol):
    @property
    def version(self) -> int: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def secrets(self) -> Secrets: ...
    def cell(self, tool: str) -> CellInfo | None: ...
    def cells(self) -> dict[str, CellInfo]: ...
    def errors(self) -> list[LoadError]: ...
    def load_error(self, tool: str) -> LoadError | None: ...
    def wait_for_sources(self, *, tool: str | None = None) -> None: ...
    def call(self, tool: str, arguments: Any = None, **options: Unpack[CallOptions]) -> Result: ...
    def open_model(self, settings: ModelSettings, client: object, options: Mapping[str, Any]) -> Model | None: ...
    def notify_model_replied(self, exchange: ModelExchange) -> None: ...


class RunningLoop(ParentLoop, Protocol):
    host: LoopHost
    tools: frozenset[str] | None
    approve: LoopApprover | None
