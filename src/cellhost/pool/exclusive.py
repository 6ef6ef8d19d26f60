"""A call that has a worker to itself, which is timed and can be killed."""

import contextlib
import logging
from queue import Empty

from cellhost.errors import CallError, Result
from cellhost.pool.base import QueuedCall
from cellhost.pool.queue import CellQueue, QueueEntry, host_closed
from cellhost.pool.requests import answer
from cellhost.pool.supervisor import Slot
from cellhost.records.calls import Call
from cellhost.records.cancellation import cancelled
from cellhost.records.requests import HostRequest
from cellhost.sandbox.base import Worker, WorkerGoneError
from cellhost.sandbox.remote import RemoteWorker

# An event loop waits this long for an answer, since handing the wait to a thread costs more than most calls.
_BRIEF_SECONDS = 0.001
_ANNOUNCE_SECONDS = 2.0
_log = logging.getLogger("cellhost")


class ExclusiveCall(QueueEntry, QueuedCall):
    _unanswered = False
    """Whether the worker may have the call, and has given no answer."""
    _resends: int | None = None
    """How many more workers may be tried, once one has been found gone."""
    _refusals = 0
    """How many of its requests have been refused."""

    def __init__(self, queue: CellQueue, key: str, call: Call) -> None:
        self.since = call.created
        self._queue = queue
        self._supervisor = queue.supervisor
        self._key = key
        self._call = call

    def join(self) -> bool:
        with self._supervisor.lock:
            if self._queue.retired:
                return False
            self._queue.add(self)
        self._call.cancellation.add_callback(self._cancel)
        return True

    def answers_at_once(self) -> bool:
        if self.slot and isinstance(worker := self.slot.worker, RemoteWorker) and not self.announced:
            try:
                self._begin()
                return worker.answers_within(_BRIEF_SECONDS, self._key, self._call)
            except (OSError, WorkerGoneError):  # The call went unread, and `run` will find another worker.
                pass
        return False

    def run(self) -> Result:
        try:
            self._call.on_request = self._answer
            while True:
                if self.error or not self.ready:
                    self.wait()
                if (result := self._call_worker(self._begin())) is not None:
                    return result
        finally:
            self._call.on_request = None
            self._leave()
            if self.announced:  # The caller finds the registry as the new worker has corrected it.
                with contextlib.suppress(Empty):
                    self.announced.get(timeout=_ANNOUNCE_SECONDS)

    def _begin(self) -> Worker:
        """The clock starts here, so that no wait counts."""
        slot = self.slot
        assert slot
        assert slot.worker
        if not self._unanswered:
            with self._supervisor.lock:
                if self._call.cancellation.cancelled:
                    raise cancelled(began=False)
                if slot.killed:
                    raise host_closed()
                self._unanswered = True
                self._supervisor.set_due(slot, self._queue.timeout)
        return slot.worker

    def _call_worker(self, worker: Worker) -> Result | None:
        """None if the call went unread, and waits for another worker."""
        try:
            result = worker.call(self._key, self._call)
        except CallError as error:
            assert self.slot
            if isinstance(error, WorkerGoneError) and self._rejoin(self.slot):
                _log.warning("%s gets a new worker. %s", self._call.tool, error)
                return None
            self._unanswered = error.error_type == "crashed"
            raise self._explained(error, self.slot) from None
        self._unanswered = False
        return result

    def _answer(self, request: HostRequest) -> Result | CallError:
        """The clock runs on, since the cell keeps its worker meanwhile, and others may be waiting for it."""
        slot, killed = self.slot, CallError("crashed", "The cell's worker was stopped.")
        assert slot
        with self._supervisor.lock:
            if slot.killed:
                raise killed
            slot.on_taken = lambda: self._fail_job(self._explained(killed, slot))
        outcome = answer(request, self._call, self._refusals)
        with self._supervisor.lock:
            if slot.killed:  # The worker's descriptors may be another's by now.
                raise killed
            slot.on_taken = None
        self._refusals += isinstance(outcome, CallError)
        return outcome

    def _rejoin(self, slot: Slot) -> bool:
        """Every worker that the cell has may be gone, so there is a try for each."""
        with self._supervisor.lock:
            self._resends = len(self._queue.slots) if self._resends is None else self._resends - 1
            if slot.killed or not self._resends:
                return False
            slot.dismissed, slot.due, self._unanswered = True, 0, False
            self._supervisor.review_soon()
            slot.holder, self.slot, self.ready = None, None, False
            self._queue.add(self, first=True)
        if self._call.cancellation.cancelled:
            self._cancel()
        return True

    def _explained(self, error: CallError, slot: Slot) -> CallError:
        """The worker only knows that it was lost, and not that the host killed it, or why."""
        if self._call.cancellation.cancelled:
            return cancelled()
        if not (slot.killed and self._unanswered):
            return error
        if self._supervisor.closed:
            return host_closed()
        remedy = "Its question was still open. Call it again" if slot.on_taken else "Split the work into smaller calls"
        message = (
            f"{self._call.tool}.{self._call.command} ran for over {self._queue.timeout:g} s and was stopped. "
            f"{remedy}, or ask the user for a longer `timeout` grant."
        )
        return CallError("timeout", message, **error.details)

    def _cancel(self) -> None:
        with self._supervisor.lock:
            if not self.ready:
                self.admit(cancelled(began=False))
                self._queue.release(self)
            elif self._unanswered and self.slot and self.slot.holder is self:
                self._supervisor.kill(self.slot)

    def _leave(self) -> None:
        self._call.cancellation.remove_callback(self._cancel)
        with self._supervisor.lock:
            if self._unanswered and self.slot and self.slot.holder is self:
                self._supervisor.kill(self.slot)
            self._queue.release(self)
