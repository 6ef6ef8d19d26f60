"""What each direction of MCP needs of a host."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from cellhost.errors import Result
from cellhost.records.calls import Approver
from cellhost.records.results import Progress
from cellhost.records.sources import RegistryChange
from cellhost.registry.snapshot import Snapshot
from cellhost.settings.model import Settings


class ConsumingHost(Protocol):
    @property
    def settings(self) -> Settings: ...

    @property
    def snapshot(self) -> Snapshot: ...

    def reload(self, paths: Iterable[str | os.PathLike[str]] | None = None) -> None: ...


class ServedHost(Protocol):
    @property
    def snapshot(self) -> Snapshot: ...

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
