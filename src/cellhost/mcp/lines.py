"""MCP's framing on stdio, for both directions: one message to a line, up to a limit."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator
from typing import NamedTuple

import anyio
import msgspec

from cellhost.records.policies import MEGABYTE

_CHUNK_BYTES = 1 << 16
_END_BYTES = 1024
_ID = rb'"id"\s*:\s*(0|-?[1-9]\d{0,18}|"[ !#-\[\]-~]*")'
_TEXT_FIELD = rb'"\w+"\s*:\s*"[^"\\]*"'
# Libraries write the id either before or after the bulk of a message, with only short fields beside it.
_LEADING_ID = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{\s*(?:%b\s*,\s*)*%b\s*[,}]" % (_TEXT_FIELD, _ID))
_TRAILING_ID = re.compile(rb",\s*%b(?:\s*,\s*%b)*\s*\}\s*\Z" % (_ID, _TEXT_FIELD))


def largest_message(megabytes: float) -> int:
    """The most bytes for a message whose payload is within a limit. Escapes, or a copy as text, can treble it."""
    return int((3 * megabytes + 1) * MEGABYTE)


def id_of(start: bytes, end: bytes) -> int | str | None:
    """The id of a message that can't be parsed whole, from its two ends."""
    found = _LEADING_ID.match(start[:_END_BYTES]) or _TRAILING_ID.search(end[-_END_BYTES:])
    return msgspec.json.decode(found[1], type=int | str) if found else None


class Overlong(NamedTuple):
    """Stands for a line that was dropped."""

    id: int | str | None


class LinePipes:
    """Lines to and from another process. A thread hop for each would cost more than the call that it carries."""

    def __init__(self, reading: int, writing: int) -> None:
        self._reading = reading
        self._writing = writing
        self._one_writer = asyncio.Lock()

    async def lines(self, limit: int) -> AsyncIterator[bytes | Overlong]:
        """No more than `limit` bytes of a line are ever held."""
        line, start = bytearray(), b""  # Once a line is overlong, `start` has its start and `line` only its end.
        async for piece, ends_line in self._pieces():
            line += piece
            if not start and len(line) > limit:
                start = bytes(line[:_END_BYTES])
            if start:
                line = line[-_END_BYTES:]
            if ends_line:
                whole, line = (Overlong(id_of(start, bytes(line))) if start else bytes(line)), bytearray()
                start = b""
                yield whole

    async def write(self, data: bytes) -> None:
        unsent = memoryview(data)
        async with self._one_writer:
            while unsent:
                try:
                    unsent = unsent[os.write(self._writing, unsent) :]
                except BlockingIOError:
                    await anyio.wait_writable(self._writing)

    async def _pieces(self) -> AsyncIterator[tuple[bytes, bool]]:
        """Each with whether it ends a line. The end of the input ends one too."""
        rest = b""
        while chunk := await self._read():
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                yield end, True
            if rest:
                yield rest, False
        if rest:
            yield b"", True

    async def _read(self) -> bytes:
        with contextlib.suppress(PermissionError):  # A plain file can't be waited for, and needn't be.
            await anyio.wait_readable(self._reading)
        return os.read(self._reading, _CHUNK_BYTES)
