"""Decides when to look at each process tree's memory, so that an idle worker costs nothing.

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
from cellhost.worker.linux.process_tree import ProcessTree

_CPU_SECONDS = 0.02
_GRACE_SECONDS = 0.2
"""How long a new worker may go without a timer, which keeps that work out of its start."""
_SIGNAL_VALUE = struct.Struct("=44xi80x")


class MemoryMonitor:
    """Call `on_alarm` when the descriptor `alarms` is readable, and `over_limit` after `pause` seconds."""

    def __init__(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
        self.alarms = kernel.signal_fd(signal.SIGRTMIN)
        self._new: dict[int, ProcessTree] = {}
        self._time_new_at = 0.0
        self._timed: dict[int, tuple[ProcessTree, int]] = {}
        self._due: set[ProcessTree] = set()

    def add(self, tree: ProcessTree) -> None:
        if not self._new:
            self._time_new_at = monotonic() + _GRACE_SECONDS
        self._new[tree.pid] = tree

    def remove(self, tree: ProcessTree) -> None:
        self._new.pop(tree.pid, None)
        self._due.discard(tree)
        if timed := self._timed.pop(tree.pid, None):
            kernel.syscall("timer_delete", timed[1])

    def note(self, tree: ProcessTree) -> None:
        """Take in that the tree may have planned a look."""
        if tree.measure_at:
            self._due.add(tree)

    def on_alarm(self, _: int) -> None:
        try:
            (pid,) = _SIGNAL_VALUE.unpack(os.read(self.alarms, _SIGNAL_VALUE.size))
        except BlockingIOError:  # The kernel drops the signal of a timer that has gone.
            return
        if pid in self._timed:
            self._measure_soon(self._timed[pid][0])

    def pause(self) -> float | None:
        times = [tree.measure_at or 0 for tree in self._due] + ([self._time_new_at] if self._new else [])
        return max(0, min(times) - monotonic()) if times else None

    def over_limit(self) -> Iterator[ProcessTree]:
        if self._new and self._time_new_at <= monotonic():
            self._time_new()
        for tree in list(self._due):
            if tree.measure_at and tree.measure_at <= monotonic() and tree.is_over_limit():
                tree.measure_at = None
                yield tree
            if not tree.measure_at:
                self._due.discard(tree)

    def _time_new(self) -> None:
        self._time_new_at = monotonic() + _GRACE_SECONDS
        for pid, tree in list(self._new.items()):
            with contextlib.suppress(OSError):  # If the user has run out of timers, it comes round again.
                self._timed[pid] = tree, kernel.cpu_timer(pid, signal.SIGRTMIN, _CPU_SECONDS)
                del self._new[pid]
            if processes.resident_bytes(processes.living_thread(pid)) > tree.memory:
                self._measure_soon(tree)

    def _measure_soon(self, tree: ProcessTree) -> None:
        if not tree.measure_at:
            tree.measure_soon()
            self.note(tree)
