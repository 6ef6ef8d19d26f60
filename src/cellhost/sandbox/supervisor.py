"""Keeps a host's workers in check: their number, their deadlines and their idle time."""

import contextlib
import logging
import math
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future, wait
from time import monotonic

from cellhost.errors import CallError
from cellhost.sandbox.base import Sandbox, Worker
from cellhost.worker.protocol import Description

_LOAD_GRACE_SECONDS = 3.0
_log = logging.getLogger("cellhost")


class Slot:
    """A place for one worker. Its fields change only under the supervisor's lock."""

    __slots__ = ("busy", "due", "idle_since", "killed", "worker")

    def __init__(self) -> None:
        self.worker: Worker | None = None
        self.busy = True
        self.due = math.inf
        """When the worker is killed if busy, or stopped if idle."""
        self.idle_since = 0.0
        self.killed = False


class Supervisor:
    """One thread sleeps until the nearest deadline, so a call needs no timer and an idle host no CPU."""

    def __init__(self, threads: Executor) -> None:
        self.lock = threading.RLock()
        self.max_workers = 1
        self._threads = threads
        self._live: set[Slot] = set()
        self._stopping: set[Future[None]] = set()
        self._deadlines = threading.Condition(self.lock)
        self._room = threading.Condition(self.lock)
        self._wanting_room = 0
        self._next_wake = math.inf
        self._watching = False
        self.closed = False

    def boot(self, slot: Slot, sandbox: Sandbox, class_name: str | None, timeout: float) -> Description:
        """Fill a busy slot with a worker that has loaded. If this raises, the slot is empty."""
        self._admit(slot)
        try:
            worker = sandbox.start(class_name)
            with self.lock:
                slot.worker = worker
                self.set_due(slot, 0 if slot.killed else timeout + _LOAD_GRACE_SECONDS)
            return worker.describe()
        except BaseException as error:
            timed_out = slot.killed
            self.empty(slot, kill=True)
            if timed_out and isinstance(error, Exception):
                raise CallError("timeout", f"Still loading after {timeout:g} s, so it was stopped.") from None
            raise

    def set_due(self, slot: Slot, seconds: float) -> None:
        """The caller holds the lock."""
        slot.due = due = monotonic() + seconds
        if due < self._next_wake:
            self._next_wake = due
            self._deadlines.notify()

    def rest(self, slot: Slot, seconds: float) -> None:
        """Mark a slot idle. The caller holds the lock."""
        slot.busy = False
        self.set_due(slot, seconds)
        slot.idle_since = slot.due - seconds
        if self._wanting_room:
            self._room.notify()

    def kill(self, slot: Slot) -> None:
        with self.lock:
            slot.killed = True
            slot.due = math.inf
            self._room.notify_all()
            if slot.worker:
                with contextlib.suppress(Exception):
                    slot.worker.kill()

    def empty(self, slot: Slot, kill: bool = False) -> Future[None] | None:
        """Take the worker out of a slot, and stop it in the background."""
        with self.lock:
            if kill:
                self.kill(slot)
            worker, slot.worker, slot.due, slot.killed = slot.worker, None, math.inf, False
            self._live.discard(slot)
            self._room.notify()
            return self.later(worker.stop) if worker else None

    def later(self, work: Callable[[], None], after: Iterable[Future[None] | None] = ()) -> Future[None] | None:
        """Stop something in the background, once the stops in `after` are done."""
        with self.lock, contextlib.suppress(RuntimeError):  # The interpreter is exiting.
            self._stopping.add(future := self._threads.submit(_stop, work, [item for item in after if item]))
            future.add_done_callback(self._stopping.discard)
            return future
        return None

    def wait_for_stops(self) -> None:
        wait(self._stopping.copy())

    def close(self) -> None:
        """Kill the commands that are still running, and wait for every worker to stop."""
        with self.lock:
            self.closed = True
            for slot in list(self._live):
                self.kill(slot) if slot.busy else self.empty(slot)
            self._deadlines.notify()
            self._room.notify_all()
        self.wait_for_stops()

    def _admit(self, slot: Slot) -> None:
        """Wait for room under the cap. The worker that has been idle longest makes way."""
        with self.lock:
            slot.due = math.inf
            while len(self._live) >= self.max_workers and not (self.closed or slot.killed):
                if idle := [other for other in self._live if not other.busy]:
                    self.empty(min(idle, key=lambda other: other.idle_since))
                    continue
                self._wanting_room += 1
                try:
                    self._room.wait()
                finally:
                    self._wanting_room -= 1
            if self.closed or slot.killed:
                raise CallError("crashed", "The host closed before the cell could start.")
            self._live.add(slot)
            if not self._watching:
                self._watching = True
                threading.Thread(target=self._watch, name="cellhost-deadlines", daemon=True).start()

    def _watch(self) -> None:
        with self.lock:
            while not self.closed:
                now = monotonic()
                for slot in [slot for slot in self._live if slot.due <= now]:
                    self.kill(slot) if slot.busy else self.empty(slot)
                self._next_wake = min((slot.due for slot in self._live), default=math.inf)
                self._deadlines.wait(None if self._next_wake == math.inf else self._next_wake - now)


def _stop(work: Callable[[], None], after: list[Future[None]]) -> None:
    wait(after)
    try:
        work()
    except Exception:
        _log.exception("A worker or its sandbox failed to stop")
