"""Gives each call to a cell a worker, in the order of arrival."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from time import monotonic

from cellhost.errors import CallError, Result
from cellhost.pool.supervisor import Slot, Supervisor, host_closed
from cellhost.records.calls import Call, cancelled
from cellhost.records.policies import Policy
from cellhost.records.specs import CellSpec, Description
from cellhost.sandbox.base import Sandbox, Worker, WorkerGoneError
from cellhost.sandbox.remote import RemoteWorker

# An event loop waits this long for an answer, since handing the wait to a thread costs more than most calls.
_BRIEF_SECONDS = 0.001


class Turn(ABC):
    """A call's place in a cell's queue. Whoever takes one must `run` it."""

    __slots__ = ()

    @abstractmethod
    def run(self) -> Result:
        """Wait for a worker, and for its answer."""

    def answers_at_once(self) -> bool:
        """Begin the call if that needs no wait, and say whether `run` would now return without one."""
        return False


class Runner(ABC):
    @abstractmethod
    def enter(self, call: Call) -> Turn | None:
        """Join the queue, without waiting. None once a newer version has taken over."""


class WorkerGroup:
    """The workers of one revision of one source.

    `on_described` hears what each later worker finds, which may differ from what the registry holds.
    """

    def __init__(self, supervisor: Supervisor, sandbox: Sandbox, policy: Policy) -> None:
        self.supervisor = supervisor
        self.sandbox = sandbox
        self.policy = policy
        self.on_described: Callable[[Description], None] = lambda description: None
        self.retired = False
        self.calls = 0
        self._pools: dict[str, _Pool] = {}
        self._shared_runners: dict[str, _Shared] = {}
        self._shared_worker: Worker | None = None
        self._starting = threading.RLock()

    def describe(self, keep_worker: bool) -> Description:
        """Load the source. The worker may stay for the first call, if it holds one cell and lacks no resources."""
        if self.sandbox.reentrant:
            self._shared_worker = self.sandbox.start(None)
            return self._shared_worker.describe()
        description = self.supervisor.boot(slot := Slot(), self.sandbox, None, self.policy.load_timeout)
        with self.supervisor.lock:
            cells = description.cells
            if keep_worker and len(cells) == 1 and not (cells[0].resources or description.problems or slot.killed):
                self._pool(cells[0]).adopt(slot)
            else:
                self.supervisor.empty(slot)
        return description

    def runner(self, spec: CellSpec) -> Runner:
        if self.sandbox.reentrant:
            return self._shared_runners.setdefault(spec.class_name, _Shared(self, spec.class_name))
        return self._pool(spec)

    def retire(self) -> None:
        """Take no more calls. Those already queued finish here."""
        with self.supervisor.lock:
            if not self.retired:
                self.retired = True
                self.calls += 1
                self.leave()

    def leave(self) -> None:
        """Count a call as done. The caller holds the lock."""
        self.calls -= 1
        if self.retired and not self.calls:
            stops = [self.supervisor.empty(slot) for pool in self._pools.values() for slot in pool.free]
            if self._shared_worker:
                stops.append(self.supervisor.later(self._shared_worker.stop))
            if type(self.sandbox).close is not Sandbox.close:
                self.supervisor.later(self.sandbox.close, after=stops)

    def shared_worker(self, class_name: str) -> Worker:
        if self._shared_worker:
            return self._shared_worker
        with self._starting:
            if self._shared_worker is None:
                worker = self.sandbox.start(None)
                try:
                    self.confirm(worker.describe(), class_name)
                except BaseException:
                    worker.stop()
                    raise
                self._shared_worker = worker
            return self._shared_worker

    def confirm(self, description: Description, class_name: str) -> None:
        if not any(spec.class_name == class_name for spec in description.cells):
            reasons = " ".join(problem.message for problem in description.problems)
            raise CallError("crashed", f"The cell loaded before, but didn't this time. {reasons}".rstrip())
        self.on_described(description)

    def _pool(self, spec: CellSpec) -> "_Pool":
        pool = self._pools.get(spec.class_name) or self._pools.setdefault(spec.class_name, _Pool(self, spec))
        pool.spec = spec
        return pool


class _Shared(Runner):
    """Every call goes straight to the one re-entrant worker."""

    def __init__(self, crew: WorkerGroup, class_name: str) -> None:
        self.crew = crew
        self.class_name = class_name

    def enter(self, call: Call) -> Turn | None:
        with self.crew.supervisor.lock:
            if self.crew.retired:
                return None
            self.crew.calls += 1
        return _SharedTurn(self, call)


class _SharedTurn(Turn):
    def __init__(self, runner: _Shared, call: Call) -> None:
        self._runner = runner
        self._call = call

    def run(self) -> Result:
        crew, class_name = self._runner.crew, self._runner.class_name
        try:
            if self._call.cancellation.cancelled:
                raise cancelled()
            return crew.shared_worker(class_name).call(class_name, self._call)
        finally:
            with crew.supervisor.lock:
                crew.leave()


class _Pool(Runner):
    """Up to `spec.concurrency` workers for one cell, and the calls that wait for them."""

    def __init__(self, crew: WorkerGroup, spec: CellSpec) -> None:
        self.crew = crew
        self.class_name = spec.class_name
        self.spec = spec
        self.free: list[Slot] = []
        self.waiting: deque[_PooledTurn] = deque()
        self._slots = 0

    def adopt(self, slot: Slot) -> None:
        self._slots += 1
        self.hand_on(slot)

    def enter(self, call: Call) -> Turn | None:
        turn = _PooledTurn(self, call)
        with self.crew.supervisor.lock:
            if self.crew.retired:
                return None
            self.crew.calls += 1
            if self.free:
                turn.take(self.free.pop())
            elif self._slots < self.spec.concurrency:
                self._slots += 1
                turn.take(Slot())
            else:
                turn.woken, turn.since = threading.Event(), monotonic()
                self.waiting.append(turn)
        return turn

    def hand_on(self, slot: Slot) -> None:
        """Give a slot to the next in line, or let it rest. The caller holds the lock."""
        supervisor = self.crew.supervisor
        if self.waiting:
            if supervisor.wanting_room and supervisor.wanting_room[0][0] < self.waiting[0].since:
                supervisor.empty(slot)  # Another cell's call came first, and a busy cell mustn't starve it.
            self.waiting.popleft().take(slot)
        else:
            self.free.insert(len(self.free) if slot.worker else 0, slot)  # A live worker is picked first.
            supervisor.rest(slot, self.crew.policy.idle_timeout)


class _PooledTurn(Turn):
    __slots__ = ("_call", "_pool", "_slot", "_started", "_supervisor", "since", "woken")
    since: float

    def __init__(self, pool: _Pool, call: Call) -> None:
        self._pool = pool
        self._call = call
        self._supervisor = pool.crew.supervisor
        self._slot: Slot | None = None
        self._started = False
        self.woken: threading.Event | None = None

    def take(self, slot: Slot) -> None:
        """The clock starts here, so waiting doesn't count. The caller holds the lock."""
        self._slot = slot
        slot.busy = True
        self._supervisor.set_due(slot, self._pool.crew.policy.timeout)
        if self.woken:
            self.woken.set()

    def answers_at_once(self) -> bool:
        slot = self._slot
        if not slot or not isinstance(slot.worker, RemoteWorker) or self._call.cancellation.cancelled:
            return False
        self._started = True
        try:
            return slot.worker.answers_within(_BRIEF_SECONDS, self._pool.class_name, self._call)
        except OSError:  # The request went unread, so `run` may send it to a new worker.
            self._supervisor.empty(slot, kill=True)
            return False
        except BaseException:
            self._leave(healthy=False)
            raise

    def run(self) -> Result:
        cancellation, healthy = self._call.cancellation, False
        try:
            cancellation.add_callback(self._cancel)
            if self.woken:
                self.woken.wait()
            try:
                result = self._ask()
            except WorkerGoneError:
                if not self._slot or self._slot.killed:
                    raise
                self._supervisor.empty(self._slot, kill=True)
                result = self._ask()
            healthy = True
            return result
        except CallError as error:
            if cancellation.cancelled:
                raise cancelled() from None
            healthy = error.error_type != "crashed"
            if self._slot and self._slot.killed and not healthy:
                raise host_closed() if self._supervisor.closed else self._timeout(error) from None
            raise
        finally:
            cancellation.remove_callback(self._cancel)
            self._leave(healthy)

    def _ask(self) -> Result:
        slot, pool = self._slot, self._pool
        if slot is None or self._call.cancellation.cancelled:
            raise cancelled()
        self._started = True
        if self._call.cancellation.cancelled:  # It came just now, and `_cancel` may have seen nothing to stop.
            raise cancelled()
        if slot.worker is None:
            crew = pool.crew
            description = self._supervisor.boot(slot, crew.sandbox, pool.spec, crew.policy.load_timeout)
            crew.confirm(description, pool.class_name)
            with self._supervisor.lock:
                self._supervisor.set_due(slot, 0 if slot.killed else crew.policy.timeout)
        assert slot.worker
        return slot.worker.call(pool.class_name, self._call)

    def _timeout(self, cause: CallError) -> CallError:
        message = (
            f"{self._call.tool}.{self._call.command} ran for over {self._pool.crew.policy.timeout:g} s and was "
            "stopped. Split the work into smaller calls, or ask the user for a longer `timeout` grant."
        )
        return CallError("timeout", message, **cause.details)

    def _cancel(self) -> None:
        with self._supervisor.lock:
            if self._slot and self._started:
                self._supervisor.kill(self._slot)
            elif self in self._pool.waiting:
                self._pool.waiting.remove(self)
            if self.woken:
                self.woken.set()

    def _leave(self, healthy: bool) -> None:
        with self._supervisor.lock:
            slot, self._slot = self._slot, None
            if slot:
                if slot.killed or (self._started and not healthy):
                    self._supervisor.empty(slot, kill=True)
                self._pool.hand_on(slot)
            elif self in self._pool.waiting:
                self._pool.waiting.remove(self)
            self._pool.crew.leave()


Crew = WorkerGroup
