"""Hides single files from this process, which Landlock can't do in a folder that it opens."""

import ctypes
import os
import stat
import struct
from collections.abc import Iterable

from cellhost.worker.linux import kernel
from cellhost.worker.linux.kernel import syscall

CALLS = ("unshare", "mount", "mount_setattr", "move_mount", "open_tree")
"""The system calls that this takes, which a worker gives up only afterwards."""

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_RECURSIVE_SLAVE = 0x4000 | 0x80000
_HERE, _CLONE, _EMPTY_PATH, _BOTH_PATHS_EMPTY = -100, 1, 0x1000, 0x4 | 0x40
_READ_ONLY_NO_DEVICES = struct.pack("=4Q", 0x1 | 0x4, 0, 0, 0)


def hide(paths: Iterable[bytes]) -> None:
    """Cover each file with a device that can't be opened, if the kernel gives us a mount namespace.

    An empty file wouldn't do: git would commit it, and a copy would pass for the real one.
    """
    if not _is_allowed():
        return
    _enter_namespace()
    for path in paths:
        try:
            file = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:  # It is gone, or as far out of the worker's reach as of ours.
            continue
        if stat.S_ISREG(os.fstat(file).st_mode):
            syscall("move_mount", cover := _new_cover(), b"", file, b"", _BOTH_PATHS_EMPTY)
            os.close(cover)
        os.close(file)


def _is_allowed() -> bool:
    """A child tries first. AppArmor may grant a namespace and refuse all else, and there is no way back out of one."""
    if (child := os.fork()) == 0:
        try:
            _enter_namespace()
            _new_cover()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _enter_namespace() -> None:
    """Root takes no user namespace, in which it would lose its say over other users' files."""
    user, group = os.geteuid(), os.getegid()
    if user == 0:
        kernel.use_spare_privileges()
        syscall("unshare", _NEW_MOUNTS)
    else:
        syscall("unshare", _NEW_USERS | _NEW_MOUNTS)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "wb", 0) as file:
                file.write(text.encode())
    syscall("mount", None, b"/", None, ctypes.c_ulong(_RECURSIVE_SLAVE), None)  # No mount of ours spreads outside.


def _new_cover() -> int:
    cover = syscall("open_tree", _HERE, os.devnull.encode(), _CLONE)
    syscall("mount_setattr", cover, b"", _EMPTY_PATH, _READ_ONLY_NO_DEVICES, ctypes.c_long(len(_READ_ONLY_NO_DEVICES)))
    return cover
