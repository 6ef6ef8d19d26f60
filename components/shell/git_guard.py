"""Undoes what commands change of the programs that git would run, since those run outside the sandbox.

Commands that overlap, in any host of one home and workspace, share the record that the first of them made. With one
each, a later command would take an earlier one's change for the user's own, and put it back after it was undone.
"""

import fcntl
import hashlib
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import msgspec

from cellhost import make_private_folder, printable
from cellhost.toolkit.paths import Root

from .git_state import Entries, Restorer, record
from .survey import Surveyor

_MIN_CHECK_SECONDS = 1.0
_CHECK_SHARE = 0.02
"""Of a core, for the checks that are made while commands run."""


class _Record(msgspec.Struct):
    entries: Entries
    undone: list[str] = []


class GitGuard:
    def __init__(self, workspace: Path, data_dir: Path) -> None:
        self.workspace = Root(workspace)
        self.surveyor = Surveyor(str(self.workspace.folder))
        self.next_check = 0.0
        self._data_dir = data_dir
        self._lock = threading.Lock()
        self._spare: TemporaryDirectory[str] | None = None

    def close(self) -> None:
        if self._spare:
            self._spare.cleanup()

    @contextmanager
    def watching(self, git_dir: str | None = None) -> Iterator["Watch"]:
        """For as long as a command may run. The last check is made at the end of the block."""
        name = f"git-record-{hashlib.sha256(os.fsencode(self.workspace.folder)).hexdigest()[:16]}"
        with self._open(name) as shared, self._open(f"{name}.lock") as mutex:
            try:
                watch = Watch(self, shared, mutex, git_dir)
                try:
                    yield watch
                finally:
                    watch.check()
            finally:
                fcntl.flock(shared, fcntl.LOCK_UN)

    def _open(self, name: str) -> BinaryIO:
        flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
        try:
            make_private_folder(self._data_dir)
            descriptor = os.open(self._data_dir / name, flags, 0o600)
        except OSError:  # In a read-only home, only this host's commands share the record.
            with self._lock:
                self._spare = self._spare or TemporaryDirectory(prefix="cellhost-git-")
            descriptor = os.open(Path(self._spare.name, name), flags, 0o600)
        return open(descriptor, "r+b", buffering=0)


class Watch:
    """One command's part. Each holds a shared lock on the record, by which a newcomer knows that it is in use."""

    def __init__(self, guard: GitGuard, shared: BinaryIO, mutex: BinaryIO, git_dir: str | None) -> None:
        self.undone: list[str] = []
        self._guard = guard
        self._shared = shared
        self._mutex = mutex
        self._outside = [git_dir] if git_dir else []
        self._roots = [guard.workspace, *(Root(folder) for folder in self._outside)]
        with self._alone():
            survey = guard.surveyor.survey()
            own = _Record(record(self._roots, survey.repositories + self._outside))
            try:
                fcntl.flock(shared, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._record = self._load(own)
            else:
                self._record = own
                self._store()
            fcntl.flock(shared, fcntl.LOCK_SH)
        self._undone_before = len(self._record.undone)
        self.found = survey

    def check_if_due(self) -> None:
        """An editor runs git every few seconds, so a change can't wait for the end of a long command."""
        if time.monotonic() > self._guard.next_check:
            self.check()

    def check(self) -> None:
        with self._alone():
            started = time.monotonic()
            self._record = self._load(self._record)
            restorer = Restorer(self._roots, self._record.entries)
            repositories = self._guard.surveyor.survey().repositories + self._outside
            if undone := [printable(line) for line in restorer.restore(repositories)]:
                self._record.undone += undone
                self._store()
            self.undone = self._record.undone[self._undone_before :]
            self._guard.next_check = started + max(_MIN_CHECK_SECONDS, (time.monotonic() - started) / _CHECK_SHARE)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        fcntl.flock(self._mutex, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(self._mutex, fcntl.LOCK_UN)

    def _load(self, fallback: _Record) -> _Record:
        self._shared.seek(0)
        try:
            return msgspec.msgpack.decode(self._shared.read(), type=_Record)
        except msgspec.DecodeError:
            return fallback

    def _store(self) -> None:
        """A command can fill the disk, and the copy in memory then serves."""
        with suppress(OSError):
            self._shared.seek(0)
            self._shared.truncate(self._shared.write(msgspec.msgpack.encode(self._record)))
