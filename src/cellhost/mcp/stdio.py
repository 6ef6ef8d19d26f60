"""Serves on standard input and output."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any, cast

import anyio
from anyio.abc import TaskGroup
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from cellhost.mcp.lines import LinePipes, Overlong, largest_message
from cellhost.records.policies import Limits
from cellhost.records.values import to_json

_PIPE_BYTES = 1 << 20


class _TextFile:
    """The pipes, as the SDK's transport reads and writes them."""

    def __init__(self, pipes: LinePipes, limits: Limits, tasks: TaskGroup) -> None:
        self._pipes = pipes
        self._megabytes = limits.arguments_mb
        self._tasks = tasks

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self._pipes.lines(largest_message(self._megabytes)):
            if isinstance(line, Overlong):  # In a task, since the client may write more before it reads.
                self._tasks.start_soon(self._refuse, line)
            else:
                yield line.decode("utf-8-sig", "replace")

    async def write(self, text: str) -> None:
        await self._pipes.write(text.encode())

    async def flush(self) -> None:
        """Nothing is buffered."""

    async def _refuse(self, line: Overlong) -> None:
        message = (
            f"The request is far over the limit of {self._megabytes:g} MB (limits.arguments_mb), and was not read. "
            "Pass large data as a file in the workspace."
        )
        error = {"code": types.INVALID_REQUEST, "message": message}
        await self._pipes.write(to_json({"jsonrpc": "2.0", "id": line.id, "error": error}) + b"\n")


@contextlib.contextmanager
def claim_stdio() -> Iterator[LinePipes]:
    """From now on, what the process or its children print goes to stderr, and they read nothing.

    Call it before any cell loads. It is never undone, since a cell in the host may print until the very end.
    """
    reading, writing = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout.flush()
    sys.stdout = sys.stderr
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):  # It may be no pipe. If it is, a large result then needs fewer waits.
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    was_blocking = os.get_blocking(writing)
    # A client may send many requests before it reads any answer. A terminal's mode is shared with the shell.
    os.set_blocking(writing, os.isatty(writing))
    try:
        yield LinePipes(reading, writing)
    finally:
        os.set_blocking(writing, was_blocking)


async def serve_stdio(server: Server[Any], pipes: LinePipes, limits: Limits) -> None:
    """Returns when the client hangs up, or on a signal to stop."""
    try:
        async with anyio.create_task_group() as tasks:
            file = cast("anyio.AsyncFile[str]", _TextFile(pipes, limits, tasks))
            # Between two steps of the loop. A KeyboardInterrupt could land inside one, and skip its clean-up.
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, tasks.cancel_scope.cancel)
            async with stdio_server(file, file) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
    except* (ConnectionError, anyio.BrokenResourceError):
        pass
