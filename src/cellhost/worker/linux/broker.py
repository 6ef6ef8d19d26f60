"""Answers the system calls that a worker's filter refers to the fork server."""

import contextlib
import errno
import os
import struct

from cellhost.worker.linux import filters, metadata, processes
from cellhost.worker.linux.kernel import NUMBERS
from cellhost.worker.linux.process_tree import ProcessTree
from cellhost.worker.linux.seccomp import Notice
from cellhost.worker.linux.sockets import Sockets

_NAMES = {number: name for name, number in NUMBERS.items()}
_HANDLER_AND_FLAGS = struct.Struct("=QQ")
_IGNORE, _RESTART = 1, 0x10000000


def answer(listener: int, tree: ProcessTree, roots: list[str], sockets: Sockets) -> None:
    """Answer one waiting call. `roots` are the real paths of the worker's writable folders."""
    with contextlib.suppress(OSError):  # The caller was interrupted or killed meanwhile.
        notice = Notice.receive(listener)
        try:
            verdict = _judge(notice, tree, roots, sockets)
        except OSError as error:
            verdict = error.errno or errno.EPERM
        notice.answer(verdict)


def _judge(notice: Notice, tree: ProcessTree, roots: list[str], sockets: Sockets) -> int | None:
    """A call may go on only for what its registers hold, since the worker can still change its memory."""
    name = _NAMES[notice.number]
    if name in filters.SOCKETS or name == "recvfrom":
        return sockets.judge(name, notice)
    if name in metadata.CALLS:
        metadata.change(name, notice, roots)
        return 0
    if name in filters.FORKS:
        is_thread = name == "clone" and bool(notice.arguments[0] & filters.CLONE_THREAD)
        return None if tree.admit(notice.thread, is_thread) else errno.EAGAIN
    if name == "mmap":
        return None if tree.admit_shared_memory(notice.arguments[1]) else errno.ENOMEM
    if name == "setsid":
        leader = processes.number(notice.thread, b"Tgid")
        notice.check_waiting()
        tree.add_session(leader)
        return None
    if name == "rt_sigaction":
        _make_restartable(notice)
        return None
    target = notice.integer(name in filters.PRIORITIES)
    if name == "kill" and target <= 0:
        return _judge_group(-target, tree)
    if target > 0 and tree.has(target):
        return None
    return errno.ESRCH if processes.ask(os.getsid, target) is None else errno.EPERM


def _judge_group(group: int, tree: ProcessTree) -> int | None:
    """A group lies within one session, so one member speaks for all. 0 is the caller's own, and 1 means everyone."""
    if group == 1:
        return errno.EPERM
    if group == 0 or any(processes.ask(os.getpgid, pid) == group for pid in tree.members()):
        return None
    return errno.ESRCH


def _make_restartable(notice: Notice) -> None:
    """Add SA_RESTART to a handler of SIGCHLD.

    A signal interrupts a call that waits for the broker. Without this, a shell whose first command ends while
    it forks the second would now and then get EINTR from fork, which it doesn't expect.
    """
    with contextlib.suppress(OSError), metadata.Caller(notice) as caller:
        address = notice.arguments[1]
        handler, flags = _HANDLER_AND_FLAGS.unpack(caller.read(address, _HANDLER_AND_FLAGS.size))
        if handler > _IGNORE and not flags & _RESTART:
            notice.check_waiting()
            os.pwrite(caller.memory, _HANDLER_AND_FLAGS.pack(handler, flags | _RESTART), address)
