"""What the host's proxies share: connecting to addresses that were checked, and passing bytes both ways."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

CONNECT_SECONDS = 10
CHUNK_BYTES = 1 << 16

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def connect(addresses: Sequence[str], port: int, **options: Any) -> Connection:
    """Connect to the first address that answers, or raise the last one's `OSError`."""
    *others, last = addresses
    for address in others:
        with suppress(OSError):
            return await connect([address], port, **options)
    return await asyncio.wait_for(asyncio.open_connection(last, port, **options), CONNECT_SECONDS)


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
