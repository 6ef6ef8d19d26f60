"""Landlock: the paths that a process and its children may use."""

import ctypes
import os
import stat
import struct
import sys

_libc = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_SET_NO_NEW_PRIVS = 38

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_TRUNCATE, _IOCTL_DEV = 1 << 14, 1 << 15
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
READ = _EXECUTE | _READ_FILE | _READ_DIR
WRITE = ~0


def _syscall(number: int, *arguments: object) -> int:
    assert _libc
    result: int = _libc.syscall(number, *arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def abi_version() -> int:
    """The kernel's Landlock version, or 0 if it has none."""
    try:
        return _syscall(_CREATE_RULESET, None, 0, 1) if _libc else 0
    except OSError:
        return 0


class Ruleset:
    def __init__(self, network: bool) -> None:
        abi = abi_version()
        self._handled = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(abi, 16)) - 1
        attributes = struct.pack("=QQQ", self._handled, 3 if abi >= 4 and not network else 0, 3 if abi >= 6 else 0)
        self._fd = _syscall(_CREATE_RULESET, attributes, len(attributes), 0)

    def allow(self, path: str, rights: int) -> None:
        try:
            fd = os.open(path, os.O_PATH)
        except OSError:
            return
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            rights &= _FILE_RIGHTS
        _syscall(_ADD_RULE, self._fd, 1, struct.pack("=Qi", rights & self._handled, fd), 0)
        os.close(fd)

    def enforce(self) -> None:
        assert _libc
        _libc.prctl(_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        _syscall(_RESTRICT_SELF, self._fd, 0)
        os.close(self._fd)
