"""Workers that take one call at a time, with a queue for each cell."""

from collections.abc import Callable
from functools import partial
from time import monotonic

from cellhost.pool.base import Runner, Workers
from cellhost.pool.exclusive import ExclusiveCall
from cellhost.pool.queue import CellQueue, QueueEntry
from cellhost.pool.supervisor import Supervisor
from cellhost.records.policies import Policy
from cellhost.records.specs import CellSpec, Description
from cellhost.sandbox.base import Sandbox


class QueuedWorkers(Workers):
    def __init__(
        self, supervisor: Supervisor, sandbox: Sandbox, policy: Policy, on_described: Callable[[Description], None]
    ) -> None:
        self._supervisor = supervisor
        self._sandbox = sandbox
        self._new_queue = partial(CellQueue, supervisor, sandbox, policy, on_described)
        self._queues: dict[str | None, CellQueue] = {}
        """By the cell's key. That of None loaded the source."""
        self._retired = False

    def describe(self, keep_worker: bool) -> Description:
        queue, place = self._queue(None), QueueEntry()
        place.since, queue.only_describes = monotonic(), not keep_worker
        try:
            with self._supervisor.lock:
                queue.add(place)
            place.wait()
            if keep_worker and _serves_calls(queue.description):
                queue.spec = queue.description.cells[0]
                self._queues[queue.spec.key] = queue
            return queue.description
        finally:
            with self._supervisor.lock:
                if not queue.spec:
                    queue.retire()
                queue.release(place)

    def runner(self, spec: CellSpec) -> Runner:
        queue = self._queue(spec.key)
        queue.spec = spec
        return partial(ExclusiveCall, queue, spec.key)

    def retire(self) -> None:
        self._retired = True
        for queue in self._queues.values():
            queue.retire()
        if type(self._sandbox).close is not Sandbox.close:  # A thread isn't spent on the default, which does nothing.
            self._supervisor.clean_up(self._is_unused, self._sandbox.close)

    def _queue(self, key: str | None) -> CellQueue:
        with self._supervisor.lock:
            if key not in self._queues:
                self._queues[key] = self._new_queue()
                self._queues[key].retired = self._retired
            return self._queues[key]

    def _is_unused(self) -> bool:
        return all(queue.is_empty() for queue in self._queues.values())


def _serves_calls(description: Description) -> bool:
    """Whether the worker that loaded a whole source is the one that its only cell would get."""
    return len(description.cells) == 1 and not (description.cells[0].resources or description.problems)
