"""Gives back the memory of large calls on HTTP.

A session keeps its last request and answer until it expires, half an hour after its client has gone. What an
abandoned request leaves is freed only by the cycle collector, and glibc then keeps the freed blocks.
"""

import asyncio
import ctypes
import gc
import sys
from typing import Any

from mcp.server import ServerRequestContext
from mcp.server.context import CallNext, HandlerResult
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cellhost.records.policies import MEGABYTE

_ENDED = "cellhost.ended"
_LARGE = 1 << 18
_DELAY_SECONDS = 2
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Reclaimer:
    def __init__(self) -> None:
        self._is_due = False
        # Left alone, both rise with the largest block freed, and each thread's heap then keeps tens of megabytes.
        _call_glibc("mallopt", _M_MMAP_THRESHOLD, MEGABYTE)
        _call_glibc("mallopt", _M_TRIM_THRESHOLD, 2 * MEGABYTE)

    def around(self, app: ASGIApp) -> ASGIApp:
        """Wrap the application, which tells `middleware` when each request has ended."""

        async def watched(scope: Scope, receive: Receive, send: Send) -> None:
            async def send_and_drain(message: Message) -> None:
                # The server would buffer a last part and end the request. Before a further part, it waits for room.
                if len(message.get("body", b"")) > _LARGE and not message.get("more_body"):
                    await send({**message, "more_body": True})
                    message = {"type": message["type"]}
                await send(message)

            ended = scope[_ENDED] = asyncio.get_running_loop().create_future()
            try:
                await app(scope, receive, send_and_drain)
            finally:
                ended.set_result(None)

        return watched

    async def middleware(self, ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
        result = await call_next(ctx)
        if ctx.method == "tools/call" and ctx.request and isinstance(result, dict):
            content = result.get("content", [])
            if max(int(ctx.request.headers.get("content-length", 0)), _size_of(content)) > _LARGE:
                parts = [content, result.get("structuredContent"), (ctx.params or {}).get("arguments")]
                ctx.request.scope[_ENDED].add_done_callback(lambda _: self._release(parts))
        return result

    def _release(self, parts: list[Any]) -> None:
        """With its request over, an answer has been sent or never can be. The session's copy shares these parts."""
        for part in filter(None, parts):
            part.clear()
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_later(_DELAY_SECONDS, self._collect)

    def _collect(self) -> None:
        self._is_due = False
        gc.collect()
        _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)


def _size_of(content: list[dict[str, Any]]) -> int:
    return sum(len(item) for block in content for item in block.get("resource", block).values() if type(item) is str)
