"""Frames over a pair of descriptors: a kind, a call number, a length, and that many bytes of JSON."""

import os
import struct
from typing import NamedTuple

_HEADER = struct.Struct("<BII")
_CHUNK = 1 << 16
_LARGE_CHUNK = 1 << 20


class Frame(NamedTuple):
    kind: int
    number: int
    body: bytes


class FrameTooLargeError(ValueError):
    """A header announced more than the reader accepts."""


class Channel:
    """One end of the wire. One thread may send while another receives."""

    def __init__(self, read_fd: int, write_fd: int, max_body: int = 1 << 32) -> None:
        self.read_fd = read_fd
        self._write_fd = write_fd
        self._max_body = max_body
        self._unread = b""

    def send(self, kind: int, number: int, body: bytes) -> None:
        frame = _HEADER.pack(kind, number, len(body)) + body
        sent = os.write(self._write_fd, frame)
        while sent < len(frame):
            sent += os.write(self._write_fd, memoryview(frame)[sent:])

    def receive(self) -> Frame:
        """Wait for the next frame. Raises `EOFError` if the other end closes first."""
        while len(self._unread) < _HEADER.size:
            self.fill()
        kind, number, length = _HEADER.unpack_from(self._unread)
        if length > self._max_body:
            raise FrameTooLargeError(f"a frame of {length} bytes")
        end = _HEADER.size + length
        body, self._unread = self._unread[_HEADER.size : end], self._unread[end:]
        if missing := length - len(body):
            parts = [body]
            while missing:
                parts.append(self._read(min(missing, _LARGE_CHUNK)))
                missing -= len(parts[-1])
            body = b"".join(parts)
        return Frame(kind, number, body)

    def fill(self) -> None:
        """Read once."""
        self._unread += self._read(_CHUNK)

    def buffered_kind(self) -> int | None:
        """The kind of the next frame, if the whole of it has been read already."""
        if len(self._unread) < _HEADER.size:
            return None
        kind, _, length = _HEADER.unpack_from(self._unread)
        return int(kind) if len(self._unread) >= _HEADER.size + length else None

    def _read(self, size: int) -> bytes:
        if data := os.read(self.read_fd, size):
            return data
        raise EOFError
