"""Mounts, for a process that has a mount namespace of its own."""

import ctypes
import os
import stat
import struct
from collections.abc import Iterable

from cellhost.worker.linux.kernel import syscall

CALLS = ("unshare", "setns", "mount", "mount_setattr", "move_mount", "open_tree", "umount2")
"""The system calls that namespaces and mounts take, which a worker gives up only once it has its policy."""

READ_ONLY, NO_SET_ID, NO_DEVICES, NO_PROGRAMS, BIND, RECURSIVE_SLAVE = 0x1, 0x2, 0x4, 0x8, 0x1000, 0x4000 | 0x80000
_HERE, _CLONE, _EMPTY_PATH, _RECURSIVE, _FROM_DESCRIPTOR = -100, 1, 0x1000, 0x8000, 0x4
_TO_DESCRIPTOR, _DETACH = 0x40, 0x2
_READ_ONLY_NO_DEVICES = struct.pack("=4Q", READ_ONLY | NO_DEVICES, 0, 0, 0)


def mount(source: str, target: str, flags: int, options: str = "") -> None:
    """`source` is a path for `BIND`, and otherwise the kind of file system."""
    name = os.fsencode(source)
    syscall("mount", name, os.fsencode(target), name, ctypes.c_long(flags), options.encode())


def clone(fd: int) -> int:
    """A mount of what `fd` names, with all that is mounted beneath it. It is attached nowhere yet."""
    return syscall("open_tree", fd, b"", _CLONE | _EMPTY_PATH | _RECURSIVE)


def attach(tree: int, target: str) -> None:
    syscall("move_mount", tree, b"", _HERE, os.fsencode(target), _FROM_DESCRIPTOR)


def detach(target: str) -> None:
    syscall("umount2", os.fsencode(target), _DETACH)


def make_read_only(tree: int, recursive: bool = True) -> None:
    flags = _EMPTY_PATH | _RECURSIVE * recursive
    syscall("mount_setattr", tree, b"", flags, _READ_ONLY_NO_DEVICES, ctypes.c_long(len(_READ_ONLY_NO_DEVICES)))


def hide(paths: Iterable[str | bytes]) -> None:
    """Cover each file with a device that can't be opened, which Landlock can't do in a folder that it opens.

    An empty file wouldn't do: git would commit it, and a copy would pass for the real one.
    """
    for path in paths:
        try:
            file = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:  # It is gone, or as far out of the worker's reach as of ours.
            continue
        if stat.S_ISREG(os.fstat(file).st_mode):
            make_read_only(cover := syscall("open_tree", _HERE, os.devnull.encode(), _CLONE))
            syscall("move_mount", cover, b"", file, b"", _FROM_DESCRIPTOR | _TO_DESCRIPTOR)
            os.close(cover)
        os.close(file)
