"""Runs a program through a worker, for a sandbox that has no other way in."""

import os
import signal
import threading
from base64 import b64encode
from contextlib import ExitStack
from io import FileIO
from typing import Protocol, cast

import msgspec

from cellhost.errors import CellhostError, Result
from cellhost.records.calls import Call, HostApi
from cellhost.records.sources import Source
from cellhost.records.specs import Description
from cellhost.sandbox.program import Program
from cellhost.system import forks

RELAY = "cellhost.worker.relay"
"""Given to `Sandbox.start` in place of a cell's key, it has the worker load this module and not the source."""

_CHUNK_BYTES = 1 << 15


class _Worker(Protocol):
    def describe(self) -> Description: ...
    def call(self, key: str, call: Call, /) -> Result: ...
    def kill(self) -> None: ...
    def stop(self) -> None: ...


class _RelayResult(msgspec.Struct):
    taken: int
    printed: tuple[bytes, bytes]
    status: int | None


class RelayedProgram(Program):
    """A thread carries the bytes between its pipes and `worker`, which it stops at the end."""

    def __init__(self, worker: _Worker, command: list[str]) -> None:
        self._worker: _Worker | None = worker
        self._lock = threading.Lock()
        self._ended = threading.Event()
        self._status: int = -signal.SIGKILL
        with ExitStack() as held:
            held.callback(self._stop, worker)
            with self.open_pipes() as ends, forks.postponed:
                pipes = [held.enter_context(FileIO(os.dup(fd), mode)) for fd, mode in zip(ends, "rww", strict=True)]
                forks.withhold(*(pipe.fileno() for pipe in pipes))
            self._thread = threading.Thread(
                target=self._run, args=(worker, command, pipes), name="cellhost-relay", daemon=True
            )
            self._thread.start()
            held.pop_all()

    def wait(self, seconds: float) -> int | None:
        return self._status if self._ended.wait(seconds) else None

    def kill(self) -> None:
        self._ended.set()  # The thread may be stuck on a pipe that nobody reads.
        with self._lock:
            if self._worker:
                self._worker.kill()

    def close(self) -> None:
        super().close()
        self._thread.join()

    def _run(self, worker: _Worker, command: list[str], pipes: list[FileIO]) -> None:
        with ExitStack() as last_to_first:
            last_to_first.callback(self._ended.set)
            for pipe in pipes:
                last_to_first.enter_context(pipe)
            last_to_first.callback(self._stop, worker)
            try:
                self._status = _relay(worker, command, *pipes)
            except (CellhostError, OSError, msgspec.ValidationError) as error:
                self.failure = "" if self._ended.is_set() else str(error)

    def _stop(self, worker: _Worker) -> None:
        with self._lock:
            self._worker = None
        worker.kill()
        worker.stop()


def relay_source(source: Source) -> Source:
    return Source(name=source.name, origin=source.origin, module=RELAY)


def _relay(worker: _Worker, command: list[str], stdin: FileIO, *outputs: FileIO) -> int:
    description = worker.describe()
    if not description.cells:
        raise CellhostError(" ".join(["It can't run programs.", *(item.message for item in description.problems)]))

    def call(name: str, **arguments: object) -> Result:
        # A worker's end of a call never needs the host.
        asked = Call(host=cast(HostApi, None), tool="", command=name, arguments=arguments)
        return worker.call(description.cells[0].key, asked)

    call("start", words=command)
    os.set_blocking(stdin.fileno(), False)
    unsent = b""
    while True:
        has_ended = not unsent and (news := stdin.read(_CHUNK_BYTES)) == b""
        unsent = unsent or news or b""
        result = msgspec.convert(call("exchange", data=None if has_ended else b64encode(unsent).decode()), _RelayResult)
        unsent = unsent[result.taken :]
        for output, data in zip(outputs, result.printed, strict=True):
            while data:
                data = data[output.write(data) :]
        if result.status is not None:
            return result.status
