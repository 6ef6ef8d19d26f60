"""Keeps a host's workers in check: their number, their deadlines and their idle time."""

import contextlib
import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future, wait
from time import monotonic

from cellhost.errors import CallError
from cellhost.records.specs import CellSpec, Description
from cellhost.sandbox.base import Sandbox, Worker

_INTERRUPT_SECONDS = 0.25
_CLOSE_SECONDS = 3.0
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
        self.wanting_room: deque[tuple[float, Slot]] = deque()
        """The slots that wait for room under the cap, each with the time at which it began to."""
        self._next_wake = math.inf
        self._watching = False
        self.closed = False

    def boot(self, slot: Slot, sandbox: Sandbox, spec: CellSpec | None, timeout: float) -> Description:
        """Fill a busy slot with a worker that has loaded. If this raises, the slot is empty."""
        try:
            self._admit(slot)
            worker = sandbox.start_cell(spec) if spec else sandbox.start(None)
            with self.lock:
                slot.worker = worker
                self.set_due(slot, timeout + sandbox.startup_seconds)
                if slot.killed:
                    self.kill(slot)
            return worker.describe()
        except BaseException as error:
            timed_out = slot.killed
            self.empty(slot, kill=True)
            if timed_out and isinstance(error, Exception):
                details = error.details if isinstance(error, CallError) else {}
                late = CallError("timeout", f"Still loading after {timeout:g} s, so it was stopped.", **details)
                raise host_closed() if self.closed else late from None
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
        if self.wanting_room:
            self.empty(slot)
        else:
            self.set_due(slot, seconds)
            slot.idle_since = slot.due - seconds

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
            while self.wanting_room and len(self._live) < self.max_workers:
                self._live.add(self.wanting_room.popleft()[1])
            self._room.notify_all()
            return self.later(worker.stop) if worker else None

    def later(self, work: Callable[[], None], after: Iterable[Future[None] | None] = ()) -> Future[None] | None:
        """Stop something in the background, once the stops in `after` are done."""
        earlier = [item for item in after if item]
        with self.lock:
            try:
                future = self._threads.submit(_stop, work, earlier)
            except RuntimeError:  # The host has closed or the interpreter is exiting, so there is no background.
                _stop(work, [])
                return None
            self._stopping.add(future)
            future.add_done_callback(self._stopping.discard)
            return future

    def close(self) -> None:
        """Kill the commands that are still running, and wait for every worker to stop."""
        with self.lock:
            self.closed = True
            for slot in list(self._live):
                self.kill(slot) if slot.busy else self.empty(slot)
            self._deadlines.notify()
            self._room.notify_all()
            self._room.wait_for(lambda: not self._live, _CLOSE_SECONDS)  # Each caller hands its own worker in.
        wait(self._stopping.copy())

    def _admit(self, slot: Slot) -> None:
        """Wait for room under the cap. The worker that has been idle longest makes way."""
        with self.lock:
            slot.due = math.inf
            while len(self._live) >= self.max_workers and (idle := [item for item in self._live if not item.busy]):
                self.empty(min(idle, key=lambda other: other.idle_since))
            if len(self._live) < self.max_workers:
                self._live.add(slot)
            else:
                self.wanting_room.append(place := (monotonic(), slot))
                try:
                    self._room.wait_for(lambda: slot in self._live or slot.killed or self.closed)
                finally:
                    if slot not in self._live:
                        self.wanting_room.remove(place)
            if self.closed or slot.killed:
                raise host_closed()
            if not self._watching:
                self._watching = True
                threading.Thread(target=self._watch, name="cellhost-deadlines", daemon=True).start()

    def _watch(self) -> None:
        with self.lock:
            while not self.closed:
                now = monotonic()
                for slot in [slot for slot in self._live if slot.due <= now]:
                    self._time_out(slot) if slot.busy else self.empty(slot)
                self._next_wake = min((slot.due for slot in self._live), default=math.inf)
                self._deadlines.wait(None if self._next_wake == math.inf else self._next_wake - now)

    def _time_out(self, slot: Slot) -> None:
        """The worker gets a moment to say where it is."""
        interrupted = False
        if slot.worker and not slot.killed:
            with contextlib.suppress(Exception):
                interrupted = slot.worker.interrupt()
        if interrupted:
            slot.killed, slot.due = True, monotonic() + _INTERRUPT_SECONDS
        else:
            self.kill(slot)


def host_closed() -> CallError:
    return CallError("crashed", "The host closed before the call could finish.")


def _stop(work: Callable[[], None], after: list[Future[None]]) -> None:
    wait(after)
    try:
        work()
    except Exception:
        _log.exception("A worker or its sandbox failed to stop")
