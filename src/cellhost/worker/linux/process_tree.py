"""A worker and all that it has started: who they are, and whether they keep within their limits."""

import os
from collections.abc import Container
from time import monotonic

from cellhost.worker.linux import processes

MAX_PROCESSES = max(128, 4 * (os.cpu_count() or 1))
MAX_TASKS = 8 * MAX_PROCESSES
"""Processes and threads together."""

_QUICKEST_MEASURING, _SLOWEST_MEASURING = 0.05, 1.0
_STEADY_BYTES = 1 << 20


class ProcessTree:
    """A process can leave its group and outlive its parent, but the broker sees it start each new session.

    `sessions` is shared by all of a server's trees, so that a number used again has one owner.
    """

    def __init__(self, pid: int, sessions: dict[int, "ProcessTree"]) -> None:
        self.pid = pid
        self.memory = 0
        self.measure_at: float | None = None
        """When to look at its memory next. A lone process needs none until it uses the CPU again."""
        self._sessions = sessions
        self._own_sessions: set[int] = set()
        self._has_forked = self._shares_memory = False
        self._processes = self._tasks = 1  # Never fewer than there are, since only a count lowers them.
        self._counted: list[int] = []
        self._forking: set[int] = set()
        self._resident = 0
        self._pause = _QUICKEST_MEASURING
        self.add_session(pid)

    def add_session(self, leader: int) -> None:
        self._sessions[leader] = self
        self._own_sessions.add(leader)

    def has(self, pid: int, known: Container[int] = ()) -> bool:
        session = processes.ask(os.getsid, pid)
        return session is not None and self._sessions.get(session) is self and processes.is_descendant(pid, known)

    def members(self) -> list[int]:
        if not self._has_forked:
            return [self.pid]
        found: dict[int, None] = {}
        for pid in processes.everyone():
            if self.has(pid, found):
                found[pid] = None
        return list(found)

    def admit(self, asker: int, is_thread: bool) -> bool:
        """Whether the thread `asker` may start one more."""
        self._forking.discard(asker)
        if not is_thread and len(self._counted) >= MAX_PROCESSES and all(map(_exists, self._counted)):
            return False  # A flood asks again and again, and mustn't keep the server counting.
        if not self._has_room(is_thread):
            self._count()
            if not self._has_room(is_thread):
                return False
        self._forking.add(asker)
        self._tasks += 1
        if not is_thread:
            self._processes += 1
            self._has_forked = True
            self.measure_soon()
        return True

    def admit_shared_memory(self, size: int) -> bool:
        if size <= self.memory:
            self._shares_memory = True
            self.measure_soon()
        return size <= self.memory

    def is_over_limit(self) -> bool:
        """Look at its memory, and plan the next look: the steadier it is, the later."""
        members = list(map(processes.living_thread, self.members()))
        resident = sum(map(processes.resident_bytes, members))
        steady = abs(resident - self._resident) < _STEADY_BYTES
        self._resident = resident
        self._pause = min(2 * self._pause, _SLOWEST_MEASURING) if steady else _QUICKEST_MEASURING
        alone = len(members) <= 1 and not self._shares_memory
        self.measure_at = None if alone and self._pause == _SLOWEST_MEASURING else monotonic() + self._pause
        return resident > self.memory and sum(map(processes.owned_bytes, members)) > self.memory

    def end(self) -> None:
        """Kill what the worker has left behind. The broker must admit no more."""
        killed: set[int] = set()
        # A fork that was under way can hide from one search, by its parent ending at the right moment.
        empty_searches = 0 if self._has_forked else 2
        while empty_searches < 2:
            found = set(self.members()) - killed
            for pid in found:
                processes.kill(pid)
            killed |= found
            empty_searches = 0 if found else empty_searches + 1
        for session in self._own_sessions:
            if self._sessions.get(session) is self:
                del self._sessions[session]

    def _count(self) -> None:
        """A thread that was admitted, and hasn't slept since, may have a child that doesn't show yet."""
        self._forking = set(filter(processes.is_busy, self._forking))
        self._counted = self.members()
        self._processes = len(self._counted) + len(self._forking)
        self._tasks = sum(processes.number(pid, b"Threads") for pid in self._counted) + len(self._forking)

    def _has_room(self, is_thread: bool) -> bool:
        return self._tasks < MAX_TASKS and (is_thread or self._processes < MAX_PROCESSES)

    def measure_soon(self) -> None:
        self._pause = _QUICKEST_MEASURING
        self.measure_at = min(self.measure_at or float("inf"), monotonic() + self._pause)


def _exists(pid: int) -> bool:
    return processes.ask(os.getsid, pid) is not None
