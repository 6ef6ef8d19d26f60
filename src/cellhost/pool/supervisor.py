"""Keeps a host's workers in check: their number, their deadlines and their idle time."""

import contextlib
import logging
import math
import sys
import threading
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Protocol

from cellhost.pool.pacing import Pacer
from cellhost.pool.threads import Job, LimitedThreads, Threads
from cellhost.sandbox.base import Worker
from cellhost.sandbox.remote import RemoteWorker
from cellhost.system import deadlines, forks

_INTERRUPT_SECONDS = 0.25
_CLOSE_SECONDS = 3.0
_log = logging.getLogger("cellhost")


class SlotOwner(Protocol):
    """A queue of calls. All but `start_worker` is used under the supervisor's lock."""

    slots: list["Slot"]

    def wants_worker(self) -> bool: ...
    def waiting_since(self) -> float: ...
    def advance(self) -> None: ...
    def start_worker(self, slot: "Slot") -> None: ...


class Slot:
    """One worker's place under `max_workers`. Its fields change only under the supervisor's lock."""

    def __init__(self, owner: SlotOwner, threads: Threads) -> None:
        self.owner = owner
        self.worker: Worker | None = None
        self.holder: object | None = owner
        """The call that has the worker, or the owner while it loads."""
        self.since = 0.0
        self.due = math.inf
        """When the worker is killed if it is held, or stopped if it is idle."""
        self.dismissed = False
        """Whether it takes no more calls."""
        self.killed = False
        self.on_taken: Job | None = None
        """Set while the holder answers the worker's request. A kill then frees the slot at once, and calls this."""
        self.in_order = LimitedThreads(threads, 1)
        """For `interrupt`, `kill` and `stop`."""


class Supervisor:
    """Callers only mark slots. All that follows from the marks happens in `_review`, which Ctrl-C can't reach.

    There is one deadline for the nearest of all, so a call needs no timer and an idle host no CPU.
    `set_due`, `kill`, `review_soon`, `clean_up` and `is_stopping` need `lock` to be held.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.threads = Threads()
        self.pacer = Pacer()
        self.closed = False
        self.wanting_room: set[SlotOwner] = set()
        self.crowded_since = math.inf
        """A worker makes way after its call, unless the next call for it came before this time."""
        self._max_workers = 1
        self._slots: set[Slot] = set()
        self._cleanups: list[tuple[Callable[[], bool], Job]] = []
        self._stopping: list[object] = []
        """The owner of each worker that is being stopped, and each cleanup under way."""
        self._changed = threading.Condition(self.lock)
        self._next_review = math.inf
        self._deadline: deadlines.Deadline | None = None
        forks.in_child(self._disown)

    @property
    def max_workers(self) -> int:
        return self._max_workers

    @max_workers.setter
    def max_workers(self, most: int) -> None:
        with self.lock:
            self._max_workers = most
            if self.wanting_room:
                self.review_soon()

    def start(self) -> None:
        """Take the two threads that the pool can't do without, while the system has some."""
        self.threads.start()
        self._review()

    def set_due(self, slot: Slot, seconds: float) -> None:
        slot.since = now = monotonic()
        slot.due = due = now + seconds
        if due < self._next_review:
            self._plan_review(due)

    def kill(self, slot: Slot) -> None:
        slot.killed = slot.dismissed = True
        self.set_due(slot, 0)

    def review_soon(self) -> None:
        if self._next_review > 0:
            self._plan_review(0)

    def clean_up(self, when: Callable[[], bool], work: Job) -> None:
        """Do `work` in the background after the first review at which `when` is true."""
        self._cleanups.append((when, work))
        self.review_soon()

    def is_stopping(self, owner: SlotOwner) -> bool:
        return owner in self._stopping

    def release_lock(self) -> None:
        """An exception from a signal or a debugger can come between a `with` block and its lock."""
        with contextlib.suppress(RuntimeError):
            while True:
                self.lock.release()

    def close(self) -> None:
        """Kill the commands that are still running, and wait for every worker to stop."""
        with self.lock:
            self.closed = True
            for slot in self._slots:
                slot.dismissed, slot.killed, slot.due = True, slot.killed or slot.holder is not None, 0
            for owner in self.wanting_room.union(slot.owner for slot in self._slots):
                owner.advance()
            self._review()
            self._changed.wait_for(lambda: not self._slots, _CLOSE_SECONDS)  # Each caller hands its own worker in.
            self._changed.wait_for(lambda: not self._stopping)
        self.threads.close()

    def _plan_review(self, due: float) -> None:
        replaced = self._deadline
        self._deadline, self._next_review = deadlines.after(due - monotonic(), self._review), due
        if replaced:
            replaced.cancel()

    def _review(self) -> None:
        with self.lock:
            try:
                now = monotonic()
                for slot in [slot for slot in self._slots if slot.due <= now]:
                    if slot.holder is None or (slot.killed and slot.on_taken):
                        self._remove(slot)
                    else:
                        self._time_out(slot)
                self._share_room()
                self._start_cleanups()
                self._changed.notify_all()
            finally:
                self._plan_review(min((slot.due for slot in self._slots), default=math.inf))
                if self.closed and self._deadline and self._next_review == math.inf:
                    self._deadline.cancel()

    def _share_room(self) -> None:
        for owner in sorted(self.wanting_room, key=_priority):
            while owner.wants_worker() and self._make_room():
                self._slots.add(slot := Slot(owner, self.threads))
                owner.slots.append(slot)
                self.threads.submit(partial(owner.start_worker, slot))
        self.wanting_room = {owner for owner in self.wanting_room if owner.wants_worker()}
        self.crowded_since = min(map(_priority, self.wanting_room), default=math.inf)

    def _make_room(self) -> bool:
        """The worker that has been idle longest makes way."""
        while len(self._slots) >= self._max_workers:
            if not (idle := [slot for slot in self._slots if slot.holder is None]):
                return False
            self._remove(min(idle, key=lambda slot: slot.since))
        return True

    def _time_out(self, slot: Slot) -> None:
        """A worker that ran out of time gets a moment to say where it is."""
        if slot.killed:
            slot.due = math.inf
            _signal(slot, lambda worker: worker.kill())
        else:
            slot.killed, slot.dismissed, slot.due = True, True, monotonic() + _INTERRUPT_SECONDS
            _signal(slot, lambda worker: worker.interrupt() or worker.kill())

    def _remove(self, slot: Slot) -> None:
        self._slots.remove(slot)
        slot.owner.slots.remove(slot)
        if slot.killed:
            _signal(slot, lambda worker: worker.kill())
        if slot.worker:
            self._stopping.append(slot.owner)
            slot.in_order.submit(partial(self._stop, slot.owner, slot.worker.stop))
        if slot.on_taken:
            slot.on_taken()
        slot.owner.advance()

    def _start_cleanups(self) -> None:
        cleanups, self._cleanups = self._cleanups, []
        for when, work in cleanups:
            if when():
                self._stopping.append(work)
                self.threads.submit(partial(self._stop, work, work))
            else:
                self._cleanups.append((when, work))

    def _stop(self, what: object, stop: Job) -> None:
        try:
            stop()
        except Exception:
            _log.exception("A worker or its sandbox failed to stop")
        finally:
            with self.lock:
                self._stopping.remove(what)
                self._start_cleanups()
                self._changed.notify_all()

    def _disown(self) -> None:
        """A fork may return from a call that was under way. It then leaves the workers alone."""
        self.lock = threading.RLock()
        self._next_review = -math.inf


def _priority(owner: SlotOwner) -> float:
    """Lowest first. A cell with a worker of its own comes last, and takes none from a busy cell."""
    return sys.float_info.max if owner.slots else owner.waiting_since()


def _signal(slot: Slot, send: Callable[[Worker], object]) -> None:
    """Our own workers take a signal at once, even if no thread can be had. A plugin's never runs under the lock."""
    if isinstance(slot.worker, RemoteWorker):
        send(slot.worker)
    elif slot.worker:
        slot.in_order.submit(partial(send, slot.worker))
