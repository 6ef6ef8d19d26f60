"""Decides when to look at each family's memory, so that an idle worker costs nothing.

The kernel's limit on one process misses pages that it has filled and then made read-only. Filling them takes CPU
time, so a timer on the worker's CPU clock says when to look.
"""

import contextlib
import os
import signal
import struct
from collections.abc import Iterator
from time import monotonic

from cellhost.worker.linux import kernel, processes
from cellhost.worker.linux.family import Family

_CPU_SECONDS = 0.02
_GRACE_SECONDS = 0.2
"""How long a new worker may go without a timer, which keeps that work out of its start."""
_SIGNAL_VALUE = struct.Struct("=44xi80x")


class Scales:
    """Call `on_alarm` when the descriptor `alarms` is readable, and `overweight` after `pause` seconds."""

    def __init__(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
        self.alarms = kernel.signal_fd(signal.SIGRTMIN)
        self._new: dict[int, Family] = {}
        self._time_new_at = 0.0
        self._timed: dict[int, tuple[Family, int]] = {}
        self._due: set[Family] = set()

    def add(self, family: Family) -> None:
        if not self._new:
            self._time_new_at = monotonic() + _GRACE_SECONDS
        self._new[family.pid] = family

    def remove(self, family: Family) -> None:
        self._new.pop(family.pid, None)
        self._due.discard(family)
        if timed := self._timed.pop(family.pid, None):
            kernel.syscall("timer_delete", timed[1])

    def note(self, family: Family) -> None:
        """Take in that the family may have planned a look."""
        if family.weigh_at:
            self._due.add(family)

    def on_alarm(self, _: int) -> None:
        try:
            (pid,) = _SIGNAL_VALUE.unpack(os.read(self.alarms, _SIGNAL_VALUE.size))
        except BlockingIOError:  # The kernel drops the signal of a timer that has gone.
            return
        if pid in self._timed:
            self._stir(self._timed[pid][0])

    def pause(self) -> float | None:
        times = [family.weigh_at or 0 for family in self._due] + ([self._time_new_at] if self._new else [])
        return max(0, min(times) - monotonic()) if times else None

    def overweight(self) -> Iterator[Family]:
        if self._new and self._time_new_at <= monotonic():
            self._time_new()
        for family in list(self._due):
            if family.weigh_at and family.weigh_at <= monotonic() and family.is_overweight():
                family.weigh_at = None
                yield family
            if not family.weigh_at:
                self._due.discard(family)

    def _time_new(self) -> None:
        self._time_new_at = monotonic() + _GRACE_SECONDS
        for pid, family in list(self._new.items()):
            with contextlib.suppress(OSError):  # If the user has run out of timers, it comes round again.
                self._timed[pid] = family, kernel.cpu_timer(pid, signal.SIGRTMIN, _CPU_SECONDS)
                del self._new[pid]
            if processes.resident_bytes(processes.living_thread(pid)) > family.memory:
                self._stir(family)

    def _stir(self, family: Family) -> None:
        if not family.weigh_at:
            family.weigh_soon()
            self.note(family)
