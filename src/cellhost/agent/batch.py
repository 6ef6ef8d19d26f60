"""Runs the calls of one reply together."""

import threading
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from time import perf_counter

from cellhost.agent.calls import RequestedCall
from cellhost.agent.events import CallFinished, CallStarted, Emit
from cellhost.errors import CallError, Result
from cellhost.models import waiting
from cellhost.models.messages import Message
from cellhost.records.cancellation import Cancellation, cancelled
from cellhost.records.sources import CellInfo

NOT_BEGUN = CallError("crashed", "The run was interrupted before this call began, so it didn't run.").result
_UNFINISHED = CallError(
    "crashed", "The run was interrupted before this call ended. It may or may not have taken effect."
).result
_ORDER_MATTERS = ("component", "file", "memory")
"""These are quick, and a model expects its second edit to see its first."""
_GRACE_SECONDS = 1


class Batch:
    """Each call gets one result, even if the run is cancelled.

    Args:
        perform: Runs a call, and calls its second argument just before the command begins.
        describe: Gives a call's result as the model reads it.
        store: Is told what stands for a call's result whenever that changes, so that a crash leaves the truth.
    """

    def __init__(
        self,
        calls: list[RequestedCall],
        perform: Callable[[RequestedCall, Callable[[], None]], Result],
        describe: Callable[[str, Result], Message],
        store: Callable[[Message], object] | None,
        emit: Emit,
    ) -> None:
        self._calls = calls
        self._perform = perform
        self._describe = describe
        self._store = store
        self._emit = emit
        self._announced: set[str] = set()
        self._begun: set[str] = set()
        self._outcomes: dict[str, tuple[CallFinished, Message]] = {}
        self._lock = threading.RLock()

    def run(self, cells: Mapping[str, CellInfo], waiter: waiting.Waiter) -> list[tuple[CallFinished, Message]]:
        """Each call's event and message, in the order of the reply."""
        try:
            waiter.run(lambda: self._run_queues(cells, waiter.cancellation), _GRACE_SECONDS)
        except waiting.RunCancelledError:  # A cell in the host can't be stopped, only left behind.
            with self._lock:
                for call in self._calls:
                    self._finish(call, _UNFINISHED if call.id in self._begun else cancelled(began=False).result, 0)
        return [self._outcomes[call.id] for call in self._calls]

    def _run_queues(self, cells: Mapping[str, CellInfo], cancellation: Cancellation) -> None:
        queues: dict[Hashable, list[RequestedCall]] = {}
        for position, call in enumerate(self._calls):
            queues.setdefault(_queue_of(cells, call.tool) or position, []).append(call)
        first, *others = queues.values()
        running = [waiting.start(partial(self._run_queue, queue, cancellation)) for queue in others]
        self._run_queue(first, cancellation)
        for queue in running:
            queue.result()

    def _run_queue(self, calls: list[RequestedCall], cancellation: Cancellation) -> None:
        for call in calls:
            self._announce(call)
            started = perf_counter()
            refusal = cancelled(began=False).result if cancellation.cancelled else call.refusal
            result = refusal or self._perform(call, partial(self._begin, call))
            self._finish(call, result, perf_counter() - started)

    def _announce(self, call: RequestedCall) -> None:
        with self._lock:
            if call.id not in self._announced:
                self._announced.add(call.id)
                self._emit(CallStarted(call.id, call.tool, call.arguments))

    def _begin(self, call: RequestedCall) -> None:
        with self._lock:
            if call.id in self._outcomes:  # It has been reported as not run.
                raise cancelled(began=False)
            if self._store and call.id not in self._begun:
                self._store(self._describe(call.id, _UNFINISHED))
            self._begun.add(call.id)

    def _finish(self, call: RequestedCall, result: Result, seconds: float) -> None:
        message = self._describe(call.id, result)
        with self._lock:
            if call.id in self._outcomes:
                return
            self._announce(call)
            finished = CallFinished(call.id, call.tool, call.arguments, result, seconds)
            self._outcomes[call.id] = (finished, message)
            if self._store:
                self._store(message)
            self._emit(finished)


def _queue_of(cells: Mapping[str, CellInfo], tool: str) -> tuple[str, ...] | None:
    """What the calls that must run in order have in common. All the tools of one cell share it."""
    if not (cell := cells.get(tool)):
        return (tool,)
    return (cell.source.origin, cell.spec.key) if _runs_in_order(cell) else None


def _runs_in_order(cell: CellInfo) -> bool:
    """A lone worker takes calls one by one anyway, and threads would race for their places in its queue."""
    if cell.spec.name in _ORDER_MATTERS:
        return True
    own_sandbox = cell.source.sandbox
    return not (cell.policy.trusted or cell.spec.concurrency > 1 or (own_sandbox and own_sandbox.reentrant))
