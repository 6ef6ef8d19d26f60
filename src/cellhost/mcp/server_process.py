"""Speaks to a server on stdio. Unlike the SDK's transport, this takes any `Program`, and bounds a line."""

import contextlib
import logging
import os
from collections.abc import AsyncIterator
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp import types
from mcp.shared.message import SessionMessage

from cellhost.mcp import TOO_LARGE
from cellhost.mcp.lines import LinePipes, Overlong, id_of
from cellhost.records.policies import MEGABYTE
from cellhost.sandbox.log import CellLog
from cellhost.sandbox.program import Program

GRACE_SECONDS = 2

_EXIT_SECONDS = 2 * GRACE_SECONDS + 1
_POLL_SECONDS = 0.01
_LOGGED_BYTES = 1 << 16


@contextlib.asynccontextmanager
async def streams_of(server: Program, log: CellLog, limit: int) -> AsyncIterator[Any]:
    """Give the streams that the SDK's client takes, and afterwards give the server time to end."""
    ends = server.stdout.fileno(), server.stdin.fileno()
    try:
        for end in ends:
            os.set_blocking(end, False)
        pipes = LinePipes(*ends)
        received, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        with received, incoming, outgoing, to_send:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_receive, pipes, limit, received, log)
                tasks.start_soon(_send, pipes, to_send, received)
                yield incoming, outgoing
                tasks.cancel_scope.cancel()
    finally:
        with anyio.move_on_after(_EXIT_SECONDS, shield=True):
            server.let_go()
            while server.wait(0) is None:
                server.stdout.read(MEGABYTE)  # A server that is stuck writing would never see its input end.
                await anyio.sleep(_POLL_SECONDS)


async def _receive(pipes: LinePipes, limit: int, received: ObjectSendStream[SessionMessage], log: CellLog) -> None:
    with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
        async with received:
            async for line in pipes.lines(limit):
                if message := _message_in(line, log):
                    await received.send(SessionMessage(message))
                del line, message  # They may be large, and the next may be long in coming.


async def _send(
    pipes: LinePipes, to_send: ObjectReceiveStream[SessionMessage], received: ObjectSendStream[SessionMessage]
) -> None:
    try:
        async for item in to_send:
            await pipes.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
    except OSError:  # The server may live on, but no request will be answered.
        await to_send.aclose()
        await received.aclose()


def _message_in(line: bytes | Overlong, log: CellLog) -> types.JSONRPCMessage | None:
    """An answer that can't be read becomes an error, so that its call doesn't wait for the timeout."""
    if isinstance(line, Overlong):
        request, fault = line.id, TOO_LARGE
    else:
        try:
            return types.jsonrpc_message_adapter.validate_json(line.decode("utf-8-sig", "replace"), by_name=False)
        except ValueError:
            request, fault = id_of(line, line), "Its answer is not valid JSON-RPC."
    if request is not None:
        return types.JSONRPCError(
            jsonrpc="2.0", id=request, error=types.ErrorData(code=types.PARSE_ERROR, message=fault)
        )
    if text := fault if isinstance(line, Overlong) else line[:_LOGGED_BYTES].decode(errors="replace").strip():
        log.write(logging.WARNING, text)
    return None
