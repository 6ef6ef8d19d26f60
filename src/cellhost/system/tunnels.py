"""What the host's proxies share: connecting to addresses that were checked, and passing bytes both ways."""

import asyncio
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress

from cellhost.system import forks

CONNECT_SECONDS = 10
CHUNK_BYTES = 1 << 16

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def connect(addresses: Sequence[str], port: int) -> socket.socket:
    """Connect to the first address that answers, or raise the last one's `OSError`. Nothing is read yet."""
    *others, last = addresses
    for address in others:
        with suppress(OSError):
            return await connect([address], port)
    with ExitStack() as on_failure:
        family = socket.AF_INET6 if ":" in last else socket.AF_INET
        with forks.postponed:
            end = on_failure.enter_context(socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP))
            forks.withhold(end.fileno())
        end.setblocking(False)
        await asyncio.wait_for(asyncio.get_running_loop().sock_connect(end, (last, port)), CONNECT_SECONDS)
        on_failure.pop_all()
    return end


@asynccontextmanager
async def held(connection: Connection) -> AsyncIterator[Connection]:
    """Close it after the block: once what was written has left, or at once on an exception."""
    writer = connection[1]
    try:
        yield connection
        writer.close()
        with suppress(OSError):
            await writer.wait_closed()
    finally:
        writer.transport.abort()


async def relay(one: Connection, other: Connection) -> None:
    """Return once both sides have finished sending, or either has failed."""
    await asyncio.gather(_copy(one[0], other[1]), _copy(other[0], one[1]))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(CHUNK_BYTES):
            writer.write(data)
            await writer.drain()
        if writer.can_write_eof():
            return writer.write_eof()
    writer.close()
