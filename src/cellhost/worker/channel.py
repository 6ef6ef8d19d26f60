"""Frames over a pair of descriptors: a kind, a call number, a length, and that many bytes of JSON."""

import io
import os
import struct

_HEADER = struct.Struct("<BII")
_HEADER_SIZE = _HEADER.size
_CHUNK = 1 << 16
_MAX_KEPT_BUFFER = 2 << 20


class FrameTooLargeError(ValueError):
    """A header announced more than the reader accepts."""


class Channel:
    """One end of the wire. One thread may send while another receives."""

    def __init__(self, read_fd: int, write_fd: int, max_body: int = 1 << 32) -> None:
        self.read_fd = read_fd
        self.write_fd = write_fd
        self._max_body = max_body
        self._unread = b""
        self._buffer = bytearray()

    def send(self, kind: int, number: int, body: bytes) -> None:
        header = _HEADER.pack(kind, number, len(body))
        for part in (header + body,) if len(body) < _CHUNK else (header, body):  # A large body isn't copied.
            sent = os.write(self.write_fd, part)
            while sent < len(part):
                sent += os.write(self.write_fd, memoryview(part)[sent:])

    def receive(self) -> tuple[int, int, bytes | memoryview]:
        """Wait for the next frame's kind, number and body, which is good until the next frame is asked for.

        Raises `EOFError` if the other end closes first.
        """
        data = self._unread
        while len(data) < _HEADER_SIZE:
            data += self._read(_CHUNK)
        kind, number, length = _HEADER.unpack_from(data)
        if length > self._max_body:
            raise FrameTooLargeError(f"a frame of {length} bytes")
        end = _HEADER_SIZE + length
        body, self._unread = data[_HEADER_SIZE:end], data[end:]
        return kind, number, body if len(body) == length else self._complete(body, length)

    def fill(self) -> None:
        """Read once."""
        self._unread += self._read(_CHUNK)

    def buffered_kind(self) -> int | None:
        """The kind of the next frame, if the whole of it has been read already."""
        if len(self._unread) < _HEADER_SIZE:
            return None
        kind, _, length = _HEADER.unpack_from(self._unread)
        return int(kind) if len(self._unread) >= _HEADER_SIZE + length else None

    def _complete(self, start: bytes, length: int) -> memoryview:
        """Read the rest of a body into a buffer that is used again: fresh memory is most of a large frame's cost."""
        buffer = self._buffer if length <= len(self._buffer) else bytearray(length)
        if length <= _MAX_KEPT_BUFFER:
            self._buffer = buffer
        body = memoryview(buffer)[:length]
        body[: len(start)] = start
        missing = body[len(start) :]
        with io.FileIO(self.read_fd, closefd=False) as wire:
            while missing:
                if not (count := wire.readinto(missing)):
                    raise EOFError
                missing = missing[count:]
        return body

    def _read(self, size: int) -> bytes:
        if data := os.read(self.read_fd, size):
            return data
        raise EOFError
