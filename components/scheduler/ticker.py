"""The loop that starts each task when it is due."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated, NamedTuple

from msgspec import Meta, Struct

from cellhost import Cancellation, CellhostError

from .store import Outcome, Store, Task

if TYPE_CHECKING:
    from filelock import BaseFileLock

_INTERRUPTED = Outcome("interrupted", error="The scheduler stopped during this run, which was not repeated.")
_RETRY_SECONDS = 30
_log = logging.getLogger("cellhost.cells.scheduler")

Perform = Callable[[Task, Cancellation], Outcome]


class Pace(Struct, frozen=True):
    max_parallel: Annotated[int, Meta(ge=1)] = 4
    timeout: Annotated[float, Meta(gt=0)] = 1800
    poll_seconds: Annotated[float, Meta(gt=0, le=60)] = 1


class _Run(NamedTuple):
    thread: threading.Thread
    cancellation: Cancellation
    deadline: float


class Ticker:
    """It looks again at every poll, since nothing tells of another host's task, a changed clock or a suspend.

    Each run holds a file lock, which the kernel frees if the process dies. So a run under way whose lock is free
    was killed, and one whose lock is held is alive, however long it takes.
    """

    def __init__(self, store: Store, folder: Path, clock: Callable[[], float], pace: Pace) -> None:
        self.is_running = False
        self._store = store
        self._folder = folder
        self._clock = clock
        self._pace = pace
        self._woken = threading.Event()
        self._runs: dict[int, _Run] = {}

    def wake(self) -> None:
        self._woken.set()

    def run(self, perform: Perform, stop: Cancellation) -> None:
        self.is_running = True
        stop.add_callback(self.wake)
        while not stop.cancelled:
            try:
                self._tick(perform, stop)
            except Exception as error:  # A full disk or a locked file may pass.
                _log.error("The scheduler can't use its tasks, and will try again: %s", error)
                stop.wait(_RETRY_SECONDS)
            self._woken.wait(0 if stop.cancelled else self._pace.poll_seconds)
            self._woken.clear()
        self.is_running = False
        runs = list(self._runs.values())
        for run in runs:
            run.cancellation.cancel()
        for run in runs:
            run.thread.join()

    def record_killed_runs(self) -> None:
        for number, runner in self._store.under_way().items():
            if number not in self._runs:
                # The run is alive, or has just ended and taken its lock file with it.
                with suppress(TimeoutError, FileNotFoundError):
                    lock = self._acquire(runner)
                    self._finish(number, lock, _INTERRUPTED)

    def _tick(self, perform: Perform, stop: Cancellation) -> None:
        self.record_killed_runs()
        for run in list(self._runs.values()):
            if monotonic() > run.deadline:
                run.cancellation.cancel()
        while len(self._runs) < self._pace.max_parallel and not stop.cancelled and self._store.is_due(self._clock()):
            self._start_next(perform)

    def _start_next(self, perform: Perform) -> None:
        runner = os.urandom(8).hex()
        lock, claimed = self._acquire(runner), None
        try:
            claimed = self._store.claim(self._clock(), runner)
        finally:
            if not claimed:
                _discard(lock)
        if claimed:
            number, task = claimed
            thread = threading.Thread(
                target=self._work, args=(perform, number, task, lock), name=f"cellhost-{task.id}", daemon=True
            )
            self._runs[number] = _Run(thread, Cancellation(), monotonic() + self._pace.timeout)
            thread.start()

    def _work(self, perform: Perform, number: int, task: Task, lock: "BaseFileLock") -> None:
        run = self._runs[number]
        try:
            outcome = perform(task, run.cancellation)
        except Exception as error:
            expected = isinstance(error, CellhostError)
            outcome = Outcome("failed", error=str(error) if expected else f"{type(error).__name__}: {error}")
        if outcome.status != "ok" and run.cancellation.cancelled:
            overdue = f"It ran for over {self._pace.timeout:g} s and was stopped (cells.scheduler.timeout)."
            outcome = Outcome("failed", error=overdue) if monotonic() > run.deadline else _INTERRUPTED
        try:
            self._finish(number, lock, outcome)
        finally:
            del self._runs[number]
            self.wake()
        level = logging.INFO if outcome.status == "ok" else logging.WARNING
        _log.log(level, "%s %s: %s. %s", task.id, task.name, outcome.status, outcome.error or outcome.result)

    def _acquire(self, runner: str) -> "BaseFileLock":
        from filelock import FileLock

        lock = FileLock(self._folder / f"run-{runner}.lock", thread_local=False)
        lock.acquire(blocking=False)
        return lock

    def _finish(self, number: int, lock: "BaseFileLock", outcome: Outcome) -> None:
        try:
            self._store.finish(number, self._clock(), outcome)
        finally:
            _discard(lock)


def _discard(lock: "BaseFileLock") -> None:
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)
