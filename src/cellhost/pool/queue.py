"""One cell's queue: gives its workers to those who wait, in the order of arrival."""

import math
from collections import OrderedDict
from collections.abc import Callable
from contextlib import nullcontext
from queue import SimpleQueue

from cellhost.errors import CallError
from cellhost.pool.base import Waiting, check_loaded
from cellhost.pool.supervisor import Slot, Supervisor
from cellhost.records.policies import Policy
from cellhost.records.specs import CellSpec, Description
from cellhost.sandbox.base import Sandbox
from cellhost.system.deadlines import bounded


class QueueEntry(Waiting):
    """A place in the queue, and then the slot that it was given."""

    since: float
    slot: Slot | None = None
    announced: SimpleQueue[None] | None = None
    """If the worker was started for this place: gets an item once `on_described` has heard of it."""


class CellQueue:
    """Up to `spec.concurrency` workers. With no `spec` yet, it has one, which loads the whole source.

    But for `start_worker`, its methods need the supervisor's lock. What Ctrl-C cuts short in one, `release` completes.
    """

    def __init__(
        self, supervisor: Supervisor, sandbox: Sandbox, policy: Policy, on_described: Callable[[Description], None]
    ) -> None:
        self.supervisor = supervisor
        self.spec: CellSpec | None = None
        self.only_describes = False
        self.description = Description()
        """What the first worker found, if it was started with no `spec`."""
        self.timeout = bounded(policy.timeout)
        self.retired = False
        self.slots: list[Slot] = []
        self.waiting: OrderedDict[QueueEntry, None] = OrderedDict()
        self._sandbox = sandbox
        self._policy = policy
        self._on_described = on_described

    def add(self, place: QueueEntry, first: bool = False) -> None:
        if not self.waiting and (slot := self._idle_slot()):
            place.slot, place.ready, slot.holder, slot.due = slot, True, place, math.inf
            return
        self.waiting[place] = None
        if first:
            self.waiting.move_to_end(place, last=False)
        self.advance()

    def release(self, place: QueueEntry) -> None:
        """Take a place out of the queue, or take its slot back."""
        if self.waiting:
            self.waiting.pop(place, None)
        if place.slot and place.slot.holder is place:
            self._make_idle(place.slot)
        if self.waiting:
            self.advance()
        if self.retired or (self in self.supervisor.wanting_room and not self.wants_worker()):
            self.supervisor.review_soon()

    def advance(self) -> None:
        """Admit those at the front for whom there is a worker, and ask for room for more."""
        while self.waiting:
            place = next(iter(self.waiting))
            if self.supervisor.closed:
                place.admit(host_closed())
            elif slot := place.slot or self._idle_slot():
                place.slot, slot.holder, slot.due = slot, place, math.inf
                place.admit()
            else:
                return self._ask_for_room()
            del self.waiting[place]

    def retire(self) -> None:
        self.retired = True
        for slot in self.slots:
            if slot.holder is None:
                self._make_idle(slot)

    def is_empty(self) -> bool:
        return not (self.waiting or self.slots or self.supervisor.is_stopping(self))

    def wants_worker(self) -> bool:
        most = self.spec.concurrency if self.spec else 1
        return len(self.slots) < most and len(self.waiting) > sum(slot.holder is self for slot in self.slots)

    def waiting_since(self) -> float:
        return next(iter(self.waiting)).since if self.waiting else math.inf

    def start_worker(self, slot: Slot) -> None:
        """Fill a new slot. If that fails, the first in the queue fails with it, and the next gets a try of its own."""
        spec = self.spec
        try:
            # The registry paces a first load itself. A cell that has loaded before is unlikely to hang.
            with self.supervisor.pacer.core(self._policy.load_timeout) if spec else nullcontext():
                description = self._load(slot, spec)
        except BaseException as error:
            return self._give_up(slot, error)
        announced: SimpleQueue[None] = SimpleQueue()
        with self.supervisor.lock:
            if not spec:
                self.description = description
            if self.waiting and not slot.dismissed:
                slot.holder, next(iter(self.waiting)).announced = None, announced
            else:
                self._make_idle(slot)
            self.advance()
        try:
            if spec:  # Only now, since a listener of the registry may call this very cell.
                self._on_described(description)
        finally:
            announced.put(None)

    def _load(self, slot: Slot, spec: CellSpec | None) -> Description:
        if slot.killed:  # The host closed while it waited for a core.
            raise TimeoutError
        if spec:
            worker = self._sandbox.start_cell(spec)
        else:
            worker = self._sandbox.start_to_describe() if self.only_describes else self._sandbox.start(None)
        seconds = bounded(self._policy.load_timeout + self._sandbox.startup_seconds)
        with self.supervisor.lock:
            slot.worker = worker
            self.supervisor.set_due(slot, 0 if slot.killed else seconds)
        description = worker.describe()
        if slot.killed:
            raise TimeoutError
        if spec:
            check_loaded(spec.key, description)
        return description

    def _give_up(self, slot: Slot, error: BaseException) -> None:
        with self.supervisor.lock:
            if slot.killed:
                message = f"Still loading after {self._policy.load_timeout:g} s, so it was stopped."
                error = CallError("timeout", message, **(error.details if isinstance(error, CallError) else {}))
            if self.waiting:
                self.waiting.popitem(last=False)[0].admit(error)
            self.supervisor.kill(slot)
            slot.holder = None

    def _idle_slot(self) -> Slot | None:
        for slot in self.slots:
            if slot.holder is None and not slot.dismissed:
                return slot
        return None

    def _ask_for_room(self) -> None:
        if self.wants_worker() and not (self.slots and self in self.supervisor.wanting_room):
            self.supervisor.review_soon()
            self.supervisor.wanting_room.add(self)

    def _make_idle(self, slot: Slot) -> None:
        """Keep the worker for the next call, or dismiss it: a busy cell mustn't starve one whose call came first."""
        supervisor = self.supervisor
        if self.waiting:
            slot.dismissed |= supervisor.crowded_since < self.waiting_since()
        else:
            slot.dismissed |= self.retired or supervisor.crowded_since < math.inf
        supervisor.set_due(slot, 0 if slot.dismissed else self._policy.idle_timeout)
        slot.holder = None


def host_closed() -> CallError:
    return CallError("crashed", "The host closed before the call could finish.")
