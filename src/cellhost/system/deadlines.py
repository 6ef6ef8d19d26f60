"""All of a process's deadlines, on one thread, which sleeps until the nearest, and ends when none is left."""

import contextlib
import logging
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from time import monotonic

from cellhost.system import forks

_LONGEST_SECONDS = 1e9
_LONGEST_SLEEP = 86_400.0
_log = logging.getLogger("cellhost")


class Deadline:
    """A callback, and when it is due. A fork of the process inherits none."""

    __slots__ = ("callback", "due")

    def __init__(self, due: float, callback: Callable[[], object]) -> None:
        self.due = due
        self.callback: Callable[[], object] | None = callback

    def cancel(self) -> None:
        """A callback that has begun still finishes."""
        if self.callback:
            self.callback = None
            _timer.news.put(self)


def after(seconds: float, callback: Callable[[], object]) -> Deadline:
    """Call `callback` once `seconds` have passed. It mustn't block, since every deadline shares its thread."""
    deadline = Deadline(monotonic() + bounded(seconds), callback)
    _timer.add(deadline)
    return deadline


def bounded(seconds: float) -> float:
    """Any number as a time that a clock can hold. The longest is thirty years, and NaN is no time at all."""
    return min(seconds, _LONGEST_SECONDS) if seconds > 0 else 0.0


class _Timer:
    """Other threads only post to `news`, so one that is interrupted at any point leaves nothing half done."""

    def __init__(self) -> None:
        self._reset()
        forks.in_child(self._reset)

    def add(self, deadline: Deadline) -> None:
        self.news.put(deadline)
        if not self._running.locked():
            threading.Thread(target=self._run, name="cellhost-deadlines", daemon=True).start()

    def _reset(self) -> None:
        self.news: SimpleQueue[Deadline] = SimpleQueue()
        self._running = threading.Lock()

    def _run(self) -> None:
        while not self.news.empty() and self._running.acquire(blocking=False):
            pending: set[Deadline] = set()
            while self._read_news(pending):
                now = monotonic()
                for deadline in sorted((item for item in pending if item.due <= now), key=lambda item: item.due):
                    pending.remove(deadline)
                    _fire(deadline)
            self._running.release()

    def _read_news(self, pending: set[Deadline]) -> bool:
        """Sleep until there is news or a deadline is due. False if there is nothing to wait for."""
        sleep = min(min((item.due for item in pending), default=0) - monotonic(), _LONGEST_SLEEP)
        with contextlib.suppress(Empty):
            while True:
                deadline, sleep = self.news.get(timeout=max(sleep, 0)), 0
                (pending.add if deadline.callback else pending.discard)(deadline)
        return bool(pending)


def _fire(deadline: Deadline) -> None:
    callback, deadline.callback = deadline.callback, None
    try:
        if callback:
            callback()
    except BaseException:
        _log.exception("A deadline's callback failed")


_timer = _Timer()
