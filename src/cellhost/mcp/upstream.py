"""One configured server, as the host's threads see it."""

import contextlib
import os
import threading
from concurrent.futures import Future
from queue import SimpleQueue
from time import monotonic
from typing import TYPE_CHECKING, Any

import msgspec

from cellhost.errors import CallError, Result
from cellhost.mcp import MISSING_SDK
from cellhost.mcp.hosts import ConsumingHost
from cellhost.mcp.remote_tools import RemoteSandbox, RemoteTool
from cellhost.records.calls import Call
from cellhost.records.cancellation import cancelled
from cellhost.records.results import Progress
from cellhost.records.settings import McpServerSettings
from cellhost.records.sources import Source
from cellhost.records.values import result_to_json
from cellhost.sandbox.base import decode_result
from cellhost.system import deadlines
from cellhost.system.files import digest

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

    from cellhost.mcp.link import Link

_STOP_SECONDS = 10


class Upstream:
    """Each tool is a source of its own, so a bad one touches no other. One more holds the server's error, if any."""

    def __init__(self, name: str, config: McpServerSettings, host: ConsumingHost) -> None:
        self.config = config
        self._name = name
        self._host = host
        self._generation = os.urandom(8)  # Other settings make other sandboxes, though the tools may be alike.
        self._tools: list[Source] = []
        self._lock = threading.Lock()
        self._stopped = False
        self._running: tuple[BlockingPortal, Link] | None = None
        self._thread = threading.Thread(target=self._run, name=f"cellhost-mcp-{name}", daemon=True)
        fault = _fault_in(config)
        self.sources = [self._status(fault or "The server is still starting.", pending=not fault)]
        if not fault:
            self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        with self._lock, contextlib.suppress(RuntimeError):  # Raised by a portal that has already stopped.
            self._stopped = True
            if self._running:
                portal = self._running[0]
                portal.start_task_soon(portal.stop, True)

    def join(self) -> None:
        """Wait for the server to end. A thread that is still importing the SDK has started none, and never will."""
        if self._running:
            self._thread.join(_STOP_SECONDS)

    def _run(self) -> None:
        try:
            import anyio

            from cellhost.mcp.link import Link
        except ImportError as error:
            return self._failed(f"{MISSING_SDK} ({error})")
        anyio.run(self._keep, Link(self._name, self.config, lambda: self._host.settings, self._listed, self._failed))

    async def _keep(self, link: "Link") -> None:
        from anyio.from_thread import BlockingPortal

        async with BlockingPortal() as portal:
            with self._lock:
                if self._stopped:
                    return
                self._running = portal, link
            await link.keep_connected()

    def _listed(self, tools: list[RemoteTool]) -> None:
        self._tools = [self._source(tool) for tool in tools]
        self._publish(self._tools)

    def _failed(self, message: str) -> None:
        self._publish([*self._tools, self._status(message)])

    def _publish(self, sources: list[Source]) -> None:
        self.sources = sources
        if not self._stopped:  # A reload may wait for another source, and the server's calls mustn't.
            threading.Thread(target=self._host.reload, args=([],), name="cellhost-mcp-reload", daemon=True).start()

    def _status(self, message: str, pending: bool = False) -> Source:
        return Source(
            name=self._name,
            origin=f"MCP server {self._name}",
            kind="mcp",
            state_name=self._name,
            sandbox=RemoteSandbox(self._name, RemoteTool(""), self._call),
            error=message,
            pending=pending,
        )

    def _source(self, tool: RemoteTool) -> Source:
        return Source(
            name=self._name,
            origin=f"MCP server {self._name}, tool {tool.name}",
            kind="mcp",
            state_name=self._name,
            revision=digest(self._generation, msgspec.json.encode(tool)),
            sandbox=RemoteSandbox(self._name, tool, self._call),
            error=tool.fault,
        )

    def _call(self, tool: str, call: Call) -> Result:
        """Progress is reported on the caller's thread, so that a slow listener holds up no other call."""
        assert self._running
        portal, link = self._running
        served = self._host.cell(call.tool)
        timeout = served.policy.timeout if served else self._host.settings.sandbox.timeout
        events: SimpleQueue[Progress | Future[Any] | None] = SimpleQueue()
        try:
            answer = portal.start_task_soon(link.call, tool, call.arguments, events.put if call.on_progress else None)
        except RuntimeError:
            raise self._stopped_error() from None
        answer.add_done_callback(events.put)
        deadline = deadlines.after(timeout, lambda: events.put(None))
        try:
            call.cancellation.add_callback(answer.cancel)
            while isinstance(event := events.get(), Progress):
                if deadline.due > monotonic():  # Or a backlog of reports would hold the timeout up.
                    call.report(event)
        finally:
            deadline.cancel()
            call.cancellation.remove_callback(answer.cancel)
            answer.cancel()
        if event is None:
            message = f"{call.tool} ran for over {timeout:g} s and was cancelled."
            raise CallError("timeout", f"{message} The user can raise sandbox.grants.{self._name}.timeout.")
        if answer.cancelled():
            raise cancelled() if call.cancellation.cancelled else self._stopped_error()
        limits = self._host.settings.limits
        return decode_result(result_to_json(answer.result(), limits), limits)

    def _stopped_error(self) -> CallError:
        return CallError("crashed", f"The MCP server {self._name} was stopped before it answered.")


def _fault_in(config: McpServerSettings) -> str | None:
    if bool(config.command) == bool(config.url):
        return "Set either `command`, for a program, or `url`, for a server on HTTP."
    if config.url and (config.args or config.env):
        return "`args` and `env` go with `command`. A server with a `url` takes `headers`."
    if config.command and config.headers:
        return "`headers` go with `url`. A server with a `command` takes `env`."
    return None
