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

from cellhost import Cancellation, make_private_folder

from .conditions import Requirements
from .store import Outcome, Store, Task

if TYPE_CHECKING:
    from filelock import BaseFileLock

_INTERRUPTED = Outcome("interrupted", error="The scheduler stopped during this run, which was not repeated.")
_RETRY_SECONDS = 30
_log = logging.getLogger("cellhost.cells.scheduler")

Perform = Callable[[Task, Cancellation], Outcome]
"""Runs a task. A failure is an outcome."""
Obstacle = Callable[[Requirements], str | None]


class RunSettings(Struct, frozen=True):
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

    def __init__(self, store: Store, folder: Path, settings: RunSettings) -> None:
        self.is_running = False
        self._store = store
        self._folder = folder
        self._settings = settings
        self._woken = threading.Event()
        self._runs: dict[str, _Run] = {}
        self._told_waiting: set[str] = set()

    def wake(self) -> None:
        self._woken.set()

    def run(self, perform: Perform, obstacle: Obstacle, stop: Cancellation) -> None:
        self.is_running = True
        stop.add_callback(self.wake)
        while not stop.cancelled:
            try:
                self._tick(perform, obstacle, stop)
            except Exception as error:  # A full disk or a locked file may pass.
                _log.error("The scheduler can't use its tasks, and will try again: %s", error)
                stop.wait(_RETRY_SECONDS)
            self._woken.wait(0 if stop.cancelled else self._settings.poll_seconds)
            self._woken.clear()
        self.is_running = False
        runs = list(self._runs.values())
        for run in runs:
            run.cancellation.cancel()
        for run in runs:
            run.thread.join()

    def bring_up_to_date(self) -> None:
        """Record what nothing tells of: runs that were killed, and a clock that has gone back."""
        self._store.follow_clock()
        for runner in self._store.runners():
            if runner not in self._runs:
                # The run is alive, or has just ended and taken its lock file with it.
                with suppress(TimeoutError, FileNotFoundError):
                    self._finish(runner, self._acquire(runner), _INTERRUPTED)

    def _tick(self, perform: Perform, obstacle: Obstacle, stop: Cancellation) -> None:
        for run in list(self._runs.values()):
            if monotonic() > run.deadline:
                run.cancellation.cancel()
        self.bring_up_to_date()
        met = self._requirements_met(obstacle)
        while len(self._runs) < self._settings.max_parallel and not stop.cancelled:
            if not self._store.is_due(met):
                break
            self._start_next(perform, met)

    def _requirements_met(self, obstacle: Obstacle) -> list[Requirements]:
        """Those of the due tasks that this host meets. It tells once of each task that has to wait."""
        met = []
        for requirements, ids in self._store.due_by_requirements().items():
            if not (reason := obstacle(requirements)):
                met.append(requirements)
            elif untold := [task_id for task_id in ids if task_id not in self._told_waiting]:
                self._told_waiting.update(untold)
                others = f", like {len(untold) - 1:,} more" * (len(untold) > 1)
                _log.warning("%s is due and waits for another host%s. %s", untold[0], others, reason)
        return met

    def _start_next(self, perform: Perform, met: list[Requirements]) -> None:
        runner = os.urandom(8).hex()
        lock, task = self._acquire(runner), None
        try:
            task = self._store.claim(met, runner)
        finally:
            if not task:
                _discard(lock)
        if task:
            thread = threading.Thread(
                target=self._work, args=(perform, runner, task, lock), name=f"cellhost-{task.id}", daemon=True
            )
            self._runs[runner] = _Run(thread, Cancellation(), monotonic() + self._settings.timeout)
            try:
                thread.start()
            except RuntimeError as error:
                del self._runs[runner]
                self._finish(runner, lock, Outcome("failed", error=f"The run couldn't start: {error}."))
                raise

    def _work(self, perform: Perform, runner: str, task: Task, lock: "BaseFileLock") -> None:
        run = self._runs[runner]
        _log.info("%s %s: started.", task.id, task.name)
        outcome = perform(task, run.cancellation)
        if outcome.status != "ok" and run.cancellation.cancelled:
            overdue = f"It ran for over {self._settings.timeout:g} s and was stopped (cells.scheduler.timeout)."
            outcome = Outcome("failed", error=overdue) if monotonic() > run.deadline else _INTERRUPTED
        try:
            self._finish(runner, lock, outcome)
        finally:
            del self._runs[runner]
            self.wake()
        level = logging.INFO if outcome.status == "ok" else logging.WARNING
        said = " ".join(filter(None, [outcome.error, outcome.result]))
        _log.log(level, "%s %s: %s. %s", task.id, task.name, outcome.status, said)

    def _acquire(self, runner: str) -> "BaseFileLock":
        from filelock import FileLock

        make_private_folder(self._folder)
        lock = FileLock(self._folder / f"run-{runner}.lock", mode=0o600, thread_local=False)
        lock.acquire(blocking=False)
        return lock

    def _finish(self, runner: str, lock: "BaseFileLock", outcome: Outcome) -> None:
        try:
            self._store.finish(runner, outcome)
        finally:
            _discard(lock)


def _discard(lock: "BaseFileLock") -> None:
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)
