"""A host's tools as an MCP server, on any transport."""

import asyncio
import re
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from time import monotonic
from typing import Any

from mcp import MCPError, types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.context import CallNext, HandlerResult, ServerMiddleware
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import is_version_at_least
from opentelemetry import trace

from cellhost.errors import Result, is_failure, shorten
from cellhost.mcp.exchange import Exchanges, sendable
from cellhost.mcp.hosts import ServedHost
from cellhost.records.media import Media, block_of, split_media, suffix_of
from cellhost.records.values import to_json
from cellhost.version import __version__

_Context = ServerRequestContext[Any]
_BASE64 = re.compile("[A-Za-z0-9+/]*+={0,2}")
_PENDING_SECONDS = 3
"""For how long after the start a listing waits for consumed servers, since some clients never ask again."""


class HostServer(Server[None]):
    """`only` limits the tools, for the client and for whatever its calls start."""

    def __init__(self, host: ServedHost, only: Collection[str] | None = None) -> None:
        self._host = host
        self._only = None if only is None else frozenset(only)
        self._exchanges = Exchanges(host, self._only)
        self._patience_ends = monotonic() + _PENDING_SECONDS
        self._changes = InMemorySubscriptionBus()
        super().__init__(
            "cellhost",
            version=__version__,
            lifespan=lambda _: self._following_host(),
            get_tool_input_schema=lambda name: None,  # Or the SDK would list every tool for each call on HTTP.
            on_subscriptions_listen=ListenHandler(self._changes),
        )
        self.add_request_handler("tools/list", types.PaginatedRequestParams, self._list_tools)
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._tell_of_changes)
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            self.middleware.clear()  # It only makes spans, which cost time even when nothing records them.
        self.middleware[:] = map(_without_messages, self.middleware)

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def _list_tools(self, context: _Context, params: types.PaginatedRequestParams) -> types.ListToolsResult:
        await asyncio.to_thread(self._host.wait_for_sources, max(0, self._patience_ends - monotonic()))
        tools = [
            types.Tool(name=item["name"], description=item.get("description"), input_schema=item["parameters"])
            for item in self._functions()
        ]
        return types.ListToolsResult(tools=tools)

    async def _call_tool(self, context: _Context, params: types.CallToolRequestParams) -> Any:
        if self._only is not None and params.name not in self._only:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool {shorten(params.name)!r}.")
        result = await self._exchanges.call(context, params)
        if isinstance(result, types.InputRequiredResult):
            return result
        failed = is_failure(result)
        if failed or "load_error" in result:  # Unlike a command's value, these texts haven't been through JSON.
            result = sendable(result)
        if failed and self._is_protocol_error(params.name, result, context.protocol_version):
            raise MCPError(types.INVALID_PARAMS, str(result.get("error")))
        text, blocks = to_json(result), []
        if b'"mimeType"' in text or b'"blob"' in text:
            result, attached = split_media(result)
            text = to_json(result)
            blocks = [_block(media, number, context.protocol_version) for number, media in enumerate(attached, 1)]
        return {
            "resultType": "complete",
            "content": [{"type": "text", "text": text.decode()}, *blocks],
            "structuredContent": result,
            "isError": failed,
        }

    def _is_protocol_error(self, tool: str, result: Result, version: str) -> bool:
        if result.get("error_type") == "unknown_tool":
            return not self._host.cell(tool)  # A cell may be passing on its own call's failure.
        return result.get("error_type") == "invalid_arguments" and not is_version_at_least(version, "2025-11-25")

    def _functions(self) -> list[dict[str, Any]]:
        functions = (definition["function"] for definition in self._host.tools())
        return [function for function in functions if self._only is None or function["name"] in self._only]

    @asynccontextmanager
    async def _following_host(self) -> AsyncIterator[None]:
        loop, changed = asyncio.get_running_loop(), asyncio.Event()
        unsubscribe = self._host.subscribe(lambda change: loop.call_soon_threadsafe(changed.set))
        announcer = asyncio.create_task(self._announce(changed, self._functions()))
        try:
            yield
        finally:
            unsubscribe()
            announcer.cancel()
            self._exchanges.close()

    async def _announce(self, changed: asyncio.Event, told: list[dict[str, Any]]) -> None:
        """An edit that leaves the definitions alone isn't news, and would cost clients their prompt caches."""
        while await changed.wait():
            changed.clear()
            if (definitions := self._functions()) != told:
                told = definitions
                await self._changes.publish(ToolsListChanged())

    async def _tell_of_changes(self, context: _Context, params: types.NotificationParams) -> None:
        """Before 2026-07-28 a client is told unasked. This runs for as long as its connection does."""
        changed = asyncio.Event()
        unsubscribe = self._changes.subscribe(lambda event: changed.set())
        try:
            while await changed.wait():
                changed.clear()
                await context.session.send_tool_list_changed()
        finally:
            unsubscribe()


def _block(media: Media, number: int, version: str) -> dict[str, Any]:
    """A client fails the whole call, or its model's next request, for one block that it can't take."""
    if len(media.data) % 4 or not _BASE64.fullmatch(media.data):
        return {"type": "text", "text": f"Attachment {number} is left out, since its data is not Base64."}
    is_playable = media.mime_type.startswith("audio/") and is_version_at_least(version, "2025-03-26")
    if not (media.name or media.is_viewable or is_playable):
        media = Media(media.mime_type, media.data, f"attachment-{number}{suffix_of(media.mime_type)}")
    return block_of(media)


def _without_messages(traced: ServerMiddleware[Any]) -> Any:
    """The SDK puts a protocol error's message in its span, and ours may quote the arguments."""

    async def middleware(context: _Context, call_next: CallNext) -> HandlerResult:
        withheld: list[MCPError] = []

        async def withholding(context: _Context) -> HandlerResult:
            try:
                return await call_next(context)
            except MCPError as error:
                withheld.append(error)
                raise MCPError(error.code, "Refused") from None

        try:
            return await traced(context, withholding)
        except MCPError:
            raise withheld[0] from None

    return middleware
