"""What each direction of MCP needs of a host."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from cellhost.errors import Result
from cellhost.records.approvals import Approver
from cellhost.records.results import Progress
from cellhost.records.settings import Settings
from cellhost.records.sources import CellInfo, RegistryChange


class ConsumingHost(Protocol):
    @property
    def settings(self) -> Settings: ...

    def cell(self, tool: str) -> CellInfo | None: ...

    def reload(self, paths: Iterable[str | os.PathLike[str]] | None = None) -> None: ...


class ServedHost(Protocol):
    def tools(self) -> list[dict[str, Any]]: ...

    def cell(self, tool: str) -> CellInfo | None: ...

    def wait_for_sources(self, seconds: float) -> None: ...

    def subscribe(self, listener: Callable[[RegistryChange], object]) -> Callable[[], None]: ...

    async def acall(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None,
        *,
        allowed_tools: Iterable[str] | None,
        on_progress: Callable[[Progress], object] | None = None,
        approve: Approver | None = None,
    ) -> Result: ...
