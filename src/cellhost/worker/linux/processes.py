"""Finds, measures and ends the descendants of this process, which must be a subreaper."""

import contextlib
import os
import signal
from collections.abc import Callable, Container, Iterator

_PAGE = os.sysconf("SC_PAGE_SIZE")
_GONE = (FileNotFoundError, ProcessLookupError)


def facts(pid: int, file: str = "status") -> dict[bytes, bytes]:
    """The fields of a file under /proc. Empty if the process is gone."""
    try:
        with open(f"/proc/{pid}/{file}", "rb", buffering=0) as lines:
            return dict(line.partition(b":")[::2] for line in lines.readall().split(b"\n"))
    except (*_GONE, PermissionError):
        return {}


def number(pid: int, field: bytes) -> int:
    return int(facts(pid).get(field, 0))


def is_busy(thread: int) -> bool:
    return facts(thread).get(b"State", b"").lstrip().startswith((b"R", b"D"))


def everyone() -> Iterator[int]:
    return (int(name) for name in os.listdir("/proc") if name.isdigit())


def ask(question: Callable[[int], int], pid: int) -> int | None:
    try:
        return question(pid)
    except OSError:
        return None


def is_descendant(pid: int, known: Container[int] = ()) -> bool:
    """Descendants that are `known` cut the search short."""
    lost = set()
    while True:
        ancestor = pid
        while parent := number(ancestor, b"PPid"):
            if parent == os.getpid() or parent in known:
                return True
            ancestor = parent
        if ancestor in lost:  # Once may mean that it ended just now, and its children have a new parent.
            return False
        lost.add(ancestor)


def living_thread(pid: int) -> int:
    """Once its first thread has ended, a process shows its memory only under the others."""
    if resident_bytes(pid):
        return pid
    with contextlib.suppress(*_GONE):
        return next(filter(resident_bytes, map(int, os.listdir(f"/proc/{pid}/task"))), pid)
    return pid


def resident_bytes(pid: int) -> int:
    """Quick, but it counts a page that processes share in each of them."""
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
            return int(file.read(200).split()[1]) * _PAGE
    except _GONE:
        return 0


def owned_bytes(pid: int) -> int:
    """The process's share of the memory that no file on a disk stands behind."""
    if not (sums := facts(pid, "smaps_rollup")):
        return resident_bytes(pid)
    return sum(int(sums.get(field, b"0").split()[0]) for field in (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")) << 10


def kill(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def reap() -> Iterator[tuple[int, int]]:
    """The children that have ended, each with its exit status."""
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            yield ended[0], os.waitstatus_to_exitcode(ended[1])


def end_descendants() -> None:
    """Kill the children, then the orphans that this leaves to us, until there are none."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            children = [pid for pid in everyone() if number(pid, b"PPid") == os.getpid()]
            for pid in children:
                kill(pid)
            for pid in children or [-1]:
                os.waitpid(pid, 0)
