"""The workers of one revision of one source, from its first load until its last call has ended."""

from collections.abc import Callable
from functools import partial
from time import monotonic

from cellhost.pool.base import Runner
from cellhost.pool.exclusive import ExclusiveCall
from cellhost.pool.queue import CellQueue, Place
from cellhost.pool.shared import SharedCall, SharedWorker
from cellhost.pool.supervisor import Supervisor
from cellhost.records.policies import Policy
from cellhost.records.specs import CellSpec, Description
from cellhost.sandbox.base import Sandbox


class WorkerGroup:
    """`on_described` hears what each later worker finds, which may differ from what the registry holds."""

    def __init__(self, supervisor: Supervisor, sandbox: Sandbox, policy: Policy) -> None:
        self.sandbox = sandbox
        self.policy = policy
        self.on_described: Callable[[Description], None] = lambda description: None
        self._supervisor = supervisor
        self._retired = False
        self._queues: dict[str | None, CellQueue] = {}
        """By class. That of None loaded the source."""
        self._shared = SharedWorker(supervisor, sandbox, self._described) if sandbox.reentrant else None

    def describe(self, keep_worker: bool) -> Description:
        """Load the source. The worker may stay for the first call, if it holds one cell and lacks no resources."""
        if self._shared:
            self._shared.worker = self.sandbox.start(None)
            return self._shared.worker.describe()
        queue, place = self._queue(None), Place()
        place.since = monotonic()
        try:
            with self._supervisor.lock:
                queue.add(place)
            place.wait()
            if keep_worker and _serves_calls(queue.description):
                queue.spec = queue.description.cells[0]
                self._queues[queue.spec.class_name] = queue
            return queue.description
        finally:
            with self._supervisor.lock:
                if not queue.spec:
                    queue.retire()
                queue.release(place)

    def runner(self, spec: CellSpec) -> Runner:
        if self._shared:
            return partial(SharedCall, self._shared, spec.class_name)
        queue = self._queue(spec.class_name)
        queue.spec = spec
        return partial(ExclusiveCall, queue, spec.class_name)

    def retire(self) -> None:
        """Take no more calls. Those already queued finish here."""
        with self._supervisor.lock:
            if self._retired:
                return
            for queue in self._queues.values():
                queue.retire()
            if self._shared:
                self._shared.retired = True
            self._retired = True
            if self._shared or type(self.sandbox).close is not Sandbox.close:
                self._supervisor.clean_up(self._is_unused, self._close)

    def _queue(self, class_name: str | None) -> CellQueue:
        with self._supervisor.lock:
            if class_name not in self._queues:
                queue = CellQueue(self._supervisor, self.sandbox, self.policy, self._described)
                self._queues[class_name], queue.retired = queue, self._retired
            return self._queues[class_name]

    def _described(self, description: Description) -> None:
        self.on_described(description)

    def _is_unused(self) -> bool:
        return not self._shared.users if self._shared else all(map(CellQueue.is_empty, self._queues.values()))

    def _close(self) -> None:
        try:
            if self._shared and self._shared.worker:
                self._shared.worker.stop()
        finally:
            self.sandbox.close()


def _serves_calls(description: Description) -> bool:
    return len(description.cells) == 1 and not (description.cells[0].resources or description.problems)
