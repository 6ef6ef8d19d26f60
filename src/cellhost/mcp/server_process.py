"""Runs a server on stdio. Unlike the SDK's transport, this bounds a line and keeps the pipes from the host's forks."""

import contextlib
import logging
import os
import subprocess
from collections.abc import AsyncIterator
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp import types
from mcp.client.stdio import StdioServerParameters, get_default_environment
from mcp.shared.message import SessionMessage

from cellhost.errors import CellhostError
from cellhost.mcp import TOO_LARGE
from cellhost.mcp.lines import LinePipes, Overlong, id_of
from cellhost.records.policies import MEGABYTE
from cellhost.sandbox.log import CellLog
from cellhost.system.process_group import ProcessGroup

_GRACE_SECONDS = 2
_EXIT_SECONDS = 2 * _GRACE_SECONDS + 1
_POLL_SECONDS = 0.01
_LOGGED_BYTES = 1 << 16


@contextlib.asynccontextmanager
async def run_server(server: StdioServerParameters, errors: int, log: CellLog, limit: int) -> AsyncIterator[Any]:
    """Give the streams that the SDK's client takes. `errors` is for the server's stderr."""
    try:
        group = ProcessGroup(
            [server.command, *server.args],
            grace=_GRACE_SECONDS,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=get_default_environment() | (server.env or {}),
            cwd=server.cwd,
            bufsize=0,
        )
    except OSError as error:
        raise CellhostError(f"Can't run {server.command!r}: {error.strerror}.") from None
    to_server, from_server = group.process.stdin, group.process.stdout
    assert to_server
    assert from_server
    ends = from_server.fileno(), to_server.fileno()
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
        with from_server, anyio.move_on_after(_EXIT_SECONDS, shield=True):
            to_server.close()
            group.let_go()
            while group.wait(0) is None:
                from_server.read(MEGABYTE)  # A server that is stuck writing would never see its input end.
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
