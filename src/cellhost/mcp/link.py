"""Keeps one server connected through the SDK's client, follows its list of tools, and carries calls to it."""

from collections.abc import Callable
from time import monotonic
from typing import Any

import anyio
import pydantic
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types.methods import validate_server_result
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from cellhost.errors import CallError, CellhostError, ErrorType, Result
from cellhost.mcp import TOO_LARGE
from cellhost.mcp.remote_tools import RemoteTool, to_result
from cellhost.mcp.transport import Transport
from cellhost.records.results import Progress
from cellhost.records.settings import McpServerSettings, Settings
from cellhost.version import __version__

_FIRST_RETRY_SECONDS = 1.0
_LAST_RETRY_SECONDS = 300.0
_STEADY_SECONDS = 30
"""A connection that lasted this long starts the retries afresh."""
_RELIST_SECONDS = 0.05
_MAX_PAGES = 1000
_ERROR_TYPES: dict[int, ErrorType] = {types.INVALID_PARAMS: "invalid_arguments"}


class Link:
    """All of it runs on one event loop."""

    def __init__(
        self,
        name: str,
        config: McpServerSettings,
        settings: Callable[[], Settings],
        on_listed: Callable[[list[RemoteTool]], None],
        on_failed: Callable[[str], None],
    ) -> None:
        self._name = name
        self._transport = Transport(name, config, settings)
        self._settings = settings
        self._on_listed = on_listed
        self._on_failed = on_failed
        self._client: Client | None = None
        self._failure = ""
        self._unusable: list[RemoteTool] = []
        self._attempt = anyio.Event()
        """Set when the present or the next attempt to connect has come to something."""
        self._wanted = anyio.Event()
        """Set by a call that finds the server down, which cuts the wait for a retry short."""
        self._outdated = anyio.Event()
        self._connection: anyio.CancelScope | None = None

    async def keep_connected(self) -> None:
        delay = _FIRST_RETRY_SECONDS
        while True:
            started, attempt = monotonic(), self._attempt
            try:
                await self._connect()
                cause: Exception = ConnectionError("the connection was closed")
            except Exception as error:
                cause = error
            self._failure = self._transport.explain(cause)
            self._on_failed(f"Unavailable, and will be tried again. {self._failure}")
            if not attempt.is_set():  # Otherwise it had connected, and whoever waits now waits for the next.
                self._end_attempt()
            if monotonic() - started > _STEADY_SECONDS:
                delay = _FIRST_RETRY_SECONDS
            with anyio.move_on_after(delay):
                await self._wanted.wait()
            delay = min(2 * delay, _LAST_RETRY_SECONDS)

    async def call(self, tool: str, arguments: dict[str, Any], report: Callable[[Progress], None] | None) -> Result:
        try:
            try:
                answer = await self._send(tool, arguments, report)
            except SessionNotFoundError:  # The server has restarted, and ran nothing.
                answer = await self._send(tool, arguments, report)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            message = f"Lost the MCP server {self._name} during the call, which may have run."
            raise CallError("crashed", f"{message} {self._transport.explain(error)}") from None
        except MCPError as error:
            if TOO_LARGE in (reason := self._transport.explain(error)):  # The SDK passes on only an error's text.
                raise CallError("too_large", f"The MCP server {self._name} ran the call. {TOO_LARGE}") from None
            message = f"The MCP server {self._name} refused the call. {reason}"
            raise CallError(_ERROR_TYPES.get(error.code, "exception"), message) from None
        except pydantic.ValidationError as error:
            raise CallError("exception", f"The MCP server {self._name} sent a bad result: {_fault(error)}") from None
        content = [block.model_dump(by_alias=True, mode="json", exclude_none=True) for block in answer.content]
        return to_result(content, answer.structured_content, answer.is_error)

    async def _send(
        self, tool: str, arguments: dict[str, Any], report: Callable[[Progress], None] | None
    ) -> types.CallToolResult:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            assert report
            report(Progress(message or "", progress, total))

        if self._client is None:
            self._wanted.set()
            await self._attempt.wait()
        if (client := self._client) is None:
            raise CallError("crashed", f"The MCP server {self._name} is down. {self._failure}")
        try:
            return await client.call_tool(tool, arguments, progress_callback=on_progress if report else None)
        except SessionNotFoundError:
            if self._client is client:
                self._disconnect()
            raise

    async def _connect(self) -> None:
        """Returns, or raises, when the connection is over."""
        sandbox = self._settings().sandbox
        client = Client(
            self._transport.open(self._on_closed),
            client_info=types.Implementation(name="cellhost", version=__version__),
            message_handler=self._on_message,
            middleware=[self._screen],
            validate_tool_results=False,
        )
        with anyio.fail_after(max(sandbox.timeout, sandbox.load_timeout)) as self._connection:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._report_if_slow, sandbox.load_timeout)
                async with client:
                    try:
                        await self._follow(client, self._connection)
                    finally:
                        self._client = None

    async def _follow(self, client: Client, connection: anyio.CancelScope) -> None:
        async with anyio.create_task_group() as tasks:
            offer = client.server_capabilities.tools
            if client.protocol_version in MODERN_PROTOCOL_VERSIONS and offer and offer.list_changed:
                await tasks.start(self._listen, client)
            while True:
                self._outdated = anyio.Event()
                with anyio.fail_after(self._settings().sandbox.timeout):
                    tools = await self._list(client)
                connection.deadline = float("inf")
                self._client = client
                self._on_listed(tools)
                self._end_attempt()
                await self._outdated.wait()
                await anyio.sleep(_RELIST_SECONDS)  # A burst of changes makes one listing.

    async def _listen(self, client: Client, *, task_status: Any) -> None:
        """Since 2026-07-28 a server tells of changes only on a stream that asked for them."""
        async with client.listen(tools_list_changed=True) as events:
            task_status.started()
            async for _ in events:
                self._outdated.set()
        if events.honored.tools_list_changed:
            self._disconnect()

    async def _list(self, client: Client) -> list[RemoteTool]:
        if client.server_capabilities.tools is None:
            return []
        self._unusable = []
        tools: list[RemoteTool] = []
        cursor = None
        for _ in range(_MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            tools += [RemoteTool(tool.name, (tool.description or "").strip(), tool.input_schema) for tool in page.tools]
            if not (cursor := page.next_cursor):
                return tools + self._unusable
        raise CellhostError(f"Its list of tools has over {_MAX_PAGES} pages.")

    async def _screen(self, message: Any, call_next: Any) -> Any:
        """The SDK refuses a whole listing for one malformed tool, so each is tried alone first."""
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        usable = []
        for entry in result["tools"]:
            given = entry if isinstance(entry, dict) else {}
            schema = given.get("inputSchema") or {}
            tool = {
                "name": given.get("name"),
                "description": given.get("description"),
                "inputSchema": {"type": "object"} | schema if isinstance(schema, dict) else schema,
            }
            try:
                validate_server_result(message.method, message.context.protocol_version, result | {"tools": [tool]})
                usable.append(tool)
            except pydantic.ValidationError as error:
                self._unusable.append(RemoteTool(str(tool["name"]), fault=f"It is left out: {_fault(error)}"))
        return result | {"tools": usable}

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._outdated.set()

    async def _report_if_slow(self, seconds: float) -> None:
        with anyio.move_on_after(seconds) as waited:
            await self._attempt.wait()
        if waited.cancelled_caught:
            self._on_failed(f"No answer within {seconds:g} s (sandbox.load_timeout). Its tools come when it answers.")

    def _on_closed(self) -> None:
        if self._client:
            self._disconnect()
        else:  # The request under way fails and says more. If it has just been answered, the next listing does.
            self._outdated.set()

    def _disconnect(self) -> None:
        self._client = None
        if self._connection:
            self._connection.cancel()

    def _end_attempt(self) -> None:
        self._attempt.set()
        self._attempt, self._wanted = anyio.Event(), anyio.Event()


def _fault(error: pydantic.ValidationError) -> str:
    first = error.errors()[0]
    place = first["loc"][2:] if first["loc"][:1] == ("tools",) else first["loc"]
    return f"{'.'.join(map(str, place))}: {first['msg']}."
