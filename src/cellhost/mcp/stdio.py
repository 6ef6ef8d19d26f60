"""Serves on standard input and output.

The SDK frames the messages. Its own files hop to a thread three times for each call, so it is given these.
"""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any, cast

import anyio
from mcp.server import Server
from mcp.server.stdio import stdio_server

_CHUNK_BYTES = 1 << 16
_PIPE_BYTES = 1 << 20


class Wire:
    """The process's input and output, as the SDK's transport reads and writes them."""

    def __init__(self, reading: int, writing: int) -> None:
        self._reading = reading
        self._writing = writing

    async def __aiter__(self) -> AsyncIterator[str]:
        unfinished: list[bytes] = []
        while chunk := await self._read():
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line, unfinished = b"".join([*unfinished, end]), []
                yield line.decode("utf-8-sig", "replace")
            unfinished.append(rest)
        if line := b"".join(unfinished):
            yield line.decode("utf-8-sig", "replace")

    async def write(self, text: str) -> None:
        unsent = memoryview(text.encode())
        while unsent:
            try:
                unsent = unsent[os.write(self._writing, unsent) :]
            except BlockingIOError:
                await anyio.wait_writable(self._writing)

    async def flush(self) -> None:
        """Nothing is buffered."""

    async def _read(self) -> bytes:
        with contextlib.suppress(PermissionError):  # A plain file can't be waited for, and needn't be.
            await anyio.wait_readable(self._reading)
        return os.read(self._reading, _CHUNK_BYTES)


@contextlib.contextmanager
def claim_stdio() -> Iterator[Wire]:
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
        yield Wire(reading, writing)
    finally:
        os.set_blocking(writing, was_blocking)


async def serve_stdio(server: Server[Any], wire: Wire) -> None:
    """Returns when the client hangs up, or on a signal to stop."""
    file = cast("anyio.AsyncFile[str]", wire)
    try:
        with anyio.CancelScope() as serving:
            # Between two steps of the loop. A KeyboardInterrupt could land inside one, and skip its clean-up.
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
            async with stdio_server(file, file) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
    except* (ConnectionError, anyio.BrokenResourceError):
        pass
