"""Lets only as many cells import at once as there are cores, so that none runs out of time for want of one."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from time import monotonic

_LOOK_SECONDS = 0.05


class Pacer:
    """A load that only waits, as one that hangs does, leaves its core to another."""

    def __init__(self) -> None:
        self._cores = max(2, usable_cores())
        self._changed = threading.Condition()
        self._leases: dict[object, float] = {}
        """When each load that is under way stops counting."""
        self._last_start = 0.0

    @contextmanager
    def core(self, lease_seconds: float) -> Iterator[None]:
        load = object()
        with self._changed:
            while not self._has_room():
                self._changed.wait(_LOOK_SECONDS)
            self._last_start = monotonic()
            self._leases[load] = self._last_start + lease_seconds
        try:
            yield
        finally:
            with self._changed:
                del self._leases[load]
                self._changed.notify()

    def _has_room(self) -> bool:
        now = monotonic()
        if sum(end > now for end in self._leases.values()) < self._cores:
            return True
        return now > self._last_start + _LOOK_SECONDS and _runnable_threads() <= self._cores


@cache
def usable_cores() -> int:
    """Those that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # Without a quota, the file says `max`.
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_bytes().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def is_overloaded() -> bool:
    try:
        return os.getloadavg()[0] > usable_cores()
    except (OSError, AttributeError):
        return False


def _runnable_threads() -> float:
    """On the whole machine at this moment, this one included. Only Linux tells."""
    try:
        return int(Path("/proc/loadavg").read_bytes().split()[3].partition(b"/")[0]) or math.inf
    except (OSError, ValueError, IndexError):
        return math.inf
