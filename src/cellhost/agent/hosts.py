"""What an agent loop needs of its host, and a run of its loop."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

from cellhost.models.base import Model
from cellhost.records.approvals import Answer, Approval
from cellhost.records.calls import ParentLoop, ToolHost
from cellhost.records.models import ModelExchange
from cellhost.records.settings import ModelSettings
from cellhost.records.sources import LoadError

LoopApprover = Callable[[Approval], Answer | Awaitable[Answer | None] | None]


class LoopHost(ToolHost, Protocol):
    def load_error(self, tool: str) -> LoadError | None: ...
    def wait_for_sources(self, *, tool: str | None = None) -> None: ...
    def open_model(self, settings: ModelSettings, client: object, options: Mapping[str, Any]) -> Model | None: ...
    def notify_model_replied(self, exchange: ModelExchange) -> None: ...


class RunningLoop(ParentLoop, Protocol):
    host: LoopHost
    tools: frozenset[str] | None
    approve: LoopApprover | None
