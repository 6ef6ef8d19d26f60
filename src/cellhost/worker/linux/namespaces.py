"""Namespaces, where the kernel allows them. They give a worker things of its own, and Landlock still confines it.

Root takes no user namespace, in which it would lose its say over other users' files. An ordinary user's server takes
one for all its workers, and a pid namespace too, since only the owner of that may mount a /proc.
"""

import _thread
import fcntl
import os
import socket
import stat
import struct
from enum import IntEnum
from typing import NoReturn

from cellhost.worker.linux import kernel, mounts
from cellhost.worker.linux.kernel import syscall

TERMINALS = ("/dev/ptmx", "/dev/pts", "/dev/tty")
_MOUNTS, _USERS, _PIDS, _NETWORK = 0x20000, 0x10000000, 0x20000000, 0x40000000
_INERT = mounts.NO_SET_ID | mounts.NO_DEVICES | mounts.NO_PROGRAMS
_MAX_TERMINALS = 32
_SET_INTERFACE_FLAGS, _LOOPBACK_UP = 0x8914, struct.pack("16sH22x", b"lo", 1)
_THREAD_STACK = 1 << 18
_OPEN_FOLDERS = ("sys", "pressure")
_CLOSED_FILES = ("bootconfig", "cmdline", "interrupts", "kallsyms", "key-users", "keys", "locks")
_NETWORK_KEYS, _ADDRESS_KEYS = "/proc/sys/net/ipv4/tcp_fastopen_key", "/proc/sys/net/ipv6/conf"


class Support(IntEnum):
    NONE = 0
    MOUNTS = 1
    """Enough to hide files. A container that masks parts of /proc allows no more."""
    ALL = 2


def support() -> Support:
    """A child tries first. AppArmor may grant a namespace and refuse all else, and there is no way back out of one."""
    for level in (Support.ALL, Support.MOUNTS):
        if (child := os.fork()) == 0:
            _try(level)
        if os.waitpid(child, 0)[1] == 0:
            return level
    return Support.NONE


def main() -> None:
    print(support().name)


def _try(level: Support) -> NoReturn:
    try:
        enter_as_reaper(level)
        if child := os.fork():
            os._exit(os.waitpid(child, 0)[1] != 0)
        enter_as_server(level)
        enter_mounts()
        if level is Support.ALL:
            mount_proc_and_terminals(closed_in_proc())
            _enter_new_network()
        mounts.hide([__file__])
        os._exit(0)
    finally:
        os._exit(1)


def enter_as_reaper(level: Support) -> None:
    """The next fork is the server."""
    user, group = os.geteuid(), os.getegid()
    if level and user != 0:
        syscall("unshare", _USERS | _PIDS * (level is Support.ALL))
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "wb", 0) as file:
                file.write(text.encode())
    kernel.drop_privileges(spare_mounting=bool(level))


def enter_as_server(level: Support) -> None:
    if level is Support.ALL and os.geteuid() != 0:
        enter_mounts()
        mounts.mount("proc", "/proc", _INERT)
        kernel.drop_privileges(spare_mounting=True)


def enter_mounts() -> None:
    kernel.use_spare_privileges()
    syscall("unshare", _MOUNTS)
    mounts.mount("none", "/", mounts.RECURSIVE_SLAVE)  # No mount of ours spreads outside.


def closed_in_proc() -> tuple[list[str], list[str]]:
    """The files and the folders there that only root may read, or that tell of the machine's secrets and users."""
    files, folders = [_NETWORK_KEYS], [_ADDRESS_KEYS] if os.path.isdir(_ADDRESS_KEYS) else []
    for entry in os.scandir("/proc"):
        if entry.name.isdigit() or entry.is_symlink() or entry.name in _OPEN_FOLDERS:
            continue
        if entry.is_dir():
            folders.append(entry.path)
        elif entry.name in _CLOSED_FILES or not entry.stat().st_mode & stat.S_IROTH:
            files.append(entry.path)
    return files, folders


def mount_proc_and_terminals(closed: tuple[list[str], list[str]]) -> None:
    """This /proc shows a process only to those that may trace it, and Landlock lets a worker trace only its own."""
    mounts.mount("proc", "/proc", _INERT, "hidepid=ptraceable")
    files, (first, *folders) = closed
    mounts.hide(files)
    mounts.mount("tmpfs", first, mounts.READ_ONLY | _INERT)
    for folder in folders:
        mounts.mount(first, folder, mounts.BIND)
    options = f"newinstance,ptmxmode=666,max={_MAX_TERMINALS}"
    mounts.mount("devpts", "/dev/pts", mounts.NO_SET_ID | mounts.NO_PROGRAMS, options)


def new_network() -> int:
    """A namespace with only a loopback, for `enter_network`.

    A thread makes it, since an ordinary user could never return to the host's, which the policy may yet grant.
    """
    outcome: list[int | OSError] = []
    done = _thread.allocate_lock()

    def make() -> None:
        try:
            _enter_new_network()
            outcome.append(os.open("/proc/thread-self/ns/net", os.O_RDONLY))
        except OSError as error:
            outcome.append(error)
        finally:
            done.release()

    done.acquire()
    usual = _thread.stack_size(_THREAD_STACK)
    _thread.start_new_thread(make, ())
    _thread.stack_size(usual)
    done.acquire()
    while len(os.listdir("/proc/self/task")) > 1:  # Landlock wouldn't confine a thread that lingered.
        os.sched_yield()
    if isinstance(outcome[0], OSError):
        raise outcome[0]
    return outcome[0]


def enter_network(namespace: int) -> None:
    syscall("setns", namespace, _NETWORK)


def _enter_new_network() -> None:
    syscall("unshare", _NETWORK)
    one, other = socket.socketpair()  # Any socket will do, and a pair needs no word from the broker.
    with one, other:
        fcntl.ioctl(one, _SET_INTERFACE_FLAGS, _LOOPBACK_UP)
