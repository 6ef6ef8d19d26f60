"""Answers kept between starts. A key covers all that its answer depends on, so nothing is ever invalidated."""

import contextlib
import threading
from pathlib import Path
from typing import TypeVar

import msgspec

from cellhost.system import forks
from cellhost.system.files import digest
from cellhost.system.private_files import open_private, write_private

_Value = TypeVar("_Value")
_Entries = dict[str, tuple[str, msgspec.Raw]]


class Cache:
    """Holds one value for each name, so it doesn't grow as cells are edited.

    A file that is damaged, or was written under another `stamp`, is rebuilt.
    """

    def __init__(self, path: Path, stamp: str, read: bool = True) -> None:
        self._stamp = stamp.encode()
        self._path = path
        self._renew_lock()
        forks.in_child(self._renew_lock)
        self._entries: _Entries = {}
        self._used: set[str] = set()
        self._dirty = False
        if not read:
            return
        with contextlib.suppress(OSError, msgspec.DecodeError), open_private(path) as file:
            checksum, _, body = file.read().partition(b"\n")
            if checksum == digest(self._stamp, body).encode():
                self._entries = msgspec.json.decode(body, type=_Entries)

    def get(self, name: str, key: str, decoder: "msgspec.json.Decoder[_Value]") -> _Value | None:
        self._used.add(name)
        stored_key, value = self._entries.get(name, ("", msgspec.Raw()))
        try:
            return decoder.decode(value) if stored_key == key else None
        except msgspec.DecodeError:
            return None

    def put(self, name: str, key: str, value: object) -> None:
        encoded = msgspec.Raw(msgspec.json.encode(value))
        with self._lock:
            self._used.add(name)
            self._entries[name] = (key, encoded)
            self._dirty = True

    def save(self) -> None:
        """Keep what this run used. In a read-only home, nothing is kept."""
        with self._lock:
            if not self._dirty:
                return
            self._dirty = False
            entries = {name: entry for name, entry in self._entries.items() if name in self._used}
        body = msgspec.json.encode(entries)
        with contextlib.suppress(OSError):
            write_private(self._path, digest(self._stamp, body).encode() + b"\n" + body, durable=False)

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()
