"""What a caller sees of the pool: a cell's runner, and a call's place in its queue."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from cellhost.errors import CallError, Result
from cellhost.pool.supervisor import Supervisor
from cellhost.pool.threads import Job
from cellhost.records.calls import Call
from cellhost.records.specs import CellSpec, Description


class Waiting:
    """Something that waits for a worker. It needs no thread to do so."""

    ready = False
    error: BaseException | None = None
    _wake: Job | None = None

    def admit(self, error: BaseException | None = None) -> None:
        """End the wait. To do so twice is harmless."""
        self.error, self.ready = self.error or error, True
        if self._wake:
            self._wake()

    def wait(self) -> None:
        """Block until admitted, and raise the error if there is one."""
        if not self.ready:
            woken: SimpleQueue[None] = SimpleQueue()  # An `Event` has a lock, which Ctrl-C can leave held.
            self._when_ready(partial(woken.put, None))
            woken.get()
        if self.error:
            raise self.error

    def _when_ready(self, wake: Job) -> None:
        self._wake = wake
        if self.ready:
            wake()


class QueuedCall(Waiting, ABC):
    """One call's way through a cell's queue: `join`, then `run` or `run_later`.

    It exists before it changes anything, so `abandon` can undo whatever an exception has cut short.
    """

    _supervisor: Supervisor
    _unstarted: list[Job] | None = None
    _fail: Callable[[CallError], None] | None = None

    @abstractmethod
    def join(self) -> bool:
        """Join the queue, without waiting. False once a newer version has taken over."""

    @abstractmethod
    def run(self) -> Result:
        """Wait for a worker and for its answer, and leave the queue."""

    def join_and_run(self) -> Result | None:
        """None if a newer version has taken over."""
        try:
            return self.run() if self.join() else None
        except BaseException:
            self.abandon()
            raise

    def answers_at_once(self) -> bool:
        """Begin the call if that needs no wait, and say whether `run` would now return without one."""
        return False

    def run_later(self, job: Job, fail: Callable[[CallError], None]) -> None:
        """Give `job`, which calls `run`, a thread once there is a worker for it.

        `fail` ends the wait for the job, if the call is lost while an approver holds that thread. It mustn't block.
        """
        self._unstarted, self._fail = [job], fail
        self._when_ready(lambda: self._submit(self._start_job))

    def abandon(self) -> None:
        """Leave the queue, unless a job has begun and will do so."""
        self._supervisor.release_lock()
        if self._unstarted is None or self._take_job():
            self._leave()

    @abstractmethod
    def _leave(self) -> None:
        """Give up the place or the worker. It can be run again after an interruption at any point."""

    def _fail_job(self, error: CallError) -> None:
        if self._fail:
            self._fail(error)

    def _submit(self, job: Job) -> None:
        self._supervisor.threads.submit(job)

    def _start_job(self) -> None:
        if job := self._take_job():
            job()

    def _take_job(self) -> Job | None:
        with contextlib.suppress(IndexError):
            return (self._unstarted or []).pop()
        return None


Runner = Callable[[Call], QueuedCall]
"""The way to one cell's workers."""


class Workers(ABC):
    """The workers of one sandbox."""

    @abstractmethod
    def describe(self, keep_worker: bool) -> Description:
        """Load the whole source, and say what it holds."""

    @abstractmethod
    def runner(self, spec: CellSpec) -> Runner: ...

    @abstractmethod
    def retire(self) -> None:
        """Take no more calls, and close the sandbox after the last. Called once, under the supervisor's lock."""


def check_loaded(key: str, description: Description) -> None:
    """Raise unless a new worker holds the cell that an earlier one described."""
    if not any(spec.key == key for spec in description.cells):
        reasons = " ".join(problem.message for problem in description.problems)
        raise CallError("crashed", f"The cell loaded before, but didn't this time. {reasons}".rstrip())
