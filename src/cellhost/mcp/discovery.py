"""The default plugin that gives the tools of the servers in `mcp_servers`."""

import threading
from typing import TYPE_CHECKING

from cellhost.mcp.hosts import ConsumingHost
from cellhost.records.hooks import hookimpl
from cellhost.records.settings import Settings
from cellhost.records.sources import Source

if TYPE_CHECKING:
    from cellhost.mcp.upstream import Upstream


class McpDiscovery:
    """Answers at once with what is known. Each server's own thread reloads the host when there is more."""

    def __init__(self) -> None:
        self._servers: dict[str, Upstream] = {}
        self._stopping: list[Upstream] = []
        self._lock = threading.Lock()
        self._closed = False

    @hookimpl
    def cellhost_discover(self, settings: Settings, host: ConsumingHost) -> list[Source]:
        with self._lock:
            wanted = {} if self._closed else settings.mcp_servers
            for name, server in list(self._servers.items()):
                if wanted.get(name) != server.config:
                    self._stop(name)
            for name, config in wanted.items():
                if name not in self._servers:
                    from cellhost.mcp.upstream import Upstream

                    self._servers[name] = Upstream(name, config, host)
            return [source for server in self._servers.values() for source in server.sources]

    @hookimpl
    def cellhost_close(self) -> None:
        with self._lock:
            self._closed = True
            for name in list(self._servers):
                self._stop(name)
        for server in self._stopping:
            server.join()

    def _stop(self, name: str) -> None:
        server = self._servers.pop(name)
        server.stop()
        self._stopping = [*(other for other in self._stopping if other.is_alive), server]
