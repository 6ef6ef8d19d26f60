"""Changes a file's mode, owner, times or attributes for a worker, if the file is in the worker's folders.

Landlock has no say in these. To check a path and let the call go on would race with the worker, so the file
is opened here, checked, and changed through that descriptor.
"""

import contextlib
import ctypes
import errno
import os
import re
import stat
import struct
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from cellhost.worker.linux.kernel import syscall
from cellhost.worker.linux.private_folders import PLACES
from cellhost.worker.linux.seccomp import Notice

_HERE, _NO_FOLLOW, _EMPTY_PATH = -100, 0x100, 0x1000
_NO_LINKS, _IN_ROOT = 0x4, 0x10
_RETRIES = 20
_MAX_PATH, _MAX_ATTRIBUTE = 4096, 65536
_ATTRIBUTES = (b"user.", b"system.posix_acl_")
_OWN_DESCRIPTOR = re.compile(rb"(?:/proc/self|/proc/thread-self|/dev)(/fd/.*)", re.DOTALL)


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Caller(ExitStack):
    """The memory and the descriptors of the thread that made a call."""

    def __init__(self, notice: Notice) -> None:
        super().__init__()
        self.notice = notice
        self._proc = b"/proc/%d" % notice.thread
        self.memory = self.open(self._proc + b"/mem", os.O_RDWR)

    def open(self, path: bytes, flags: int = os.O_PATH, folder: int | None = None) -> int:
        self.callback(os.close, fd := os.open(path, flags, dir_fd=folder))
        return fd

    def read(self, address: int, size: int, whole: bool = True) -> bytearray:
        """The copy is wiped at the end, since later workers inherit the server's memory."""
        content = bytearray(size)
        self.callback(content.__setitem__, slice(None), bytes(size))
        try:
            count = os.preadv(self.memory, [content], address) if size else 0
        except (OSError, OverflowError):
            raise _error(errno.EFAULT) from None
        if whole and count < size:
            raise _error(errno.EFAULT)
        return content

    def text(self, address: int) -> bytes:
        content = self.read(address, _MAX_PATH, whole=False)
        if (end := content.find(0)) < 0:
            raise _error(errno.ENAMETOOLONG)
        return bytes(content[:end])

    def descriptor(self, fd: int) -> int:
        try:
            return self.open(self._proc + (b"/cwd" if fd == _HERE else b"/fd/%d" % fd))
        except FileNotFoundError:
            raise _error(errno.EBADF) from None

    def find(self, folder: int, address: int, flags: int) -> int:
        """Open the file that the caller means by a path."""
        if flags & ~(_NO_FOLLOW | _EMPTY_PATH):
            raise _error(errno.EINVAL)
        path = self.text(address)
        if not path and flags & _EMPTY_PATH:
            return self.descriptor(folder)
        opening = os.O_PATH | (os.O_NOFOLLOW if flags & _NO_FOLLOW else 0)
        if own := _OWN_DESCRIPTOR.fullmatch(path):  # As the C library does for lchmod.
            return self.open(self._proc + own[1], opening)
        if not path.startswith(b"/"):
            start = self.descriptor(folder)
            try:
                return self.resolve(start, path, opening, _NO_LINKS)
            except OSError as error:
                if error.errno != errno.ELOOP:
                    raise
            path = os.path.join(os.readlink(b"/proc/self/fd/%d" % start), path)
        # The caller may have mounts of its own, and a link must lead where it does for the caller.
        root = self.open(self._proc + b"/root")
        for _ in range(_RETRIES):
            with contextlib.suppress(BlockingIOError):  # Something was renamed while the kernel followed a `..`.
                return self.resolve(root, path, opening, _IN_ROOT)
        raise _error(errno.EAGAIN)

    def resolve(self, folder: int, path: bytes, flags: int, rules: int) -> int:
        how = struct.pack("=3Q", flags, 0, rules)
        self.callback(os.close, fd := syscall("openat2", folder, path, how, ctypes.c_long(len(how))))
        return fd


def _set_mode(caller: Caller, file: str, mode: int, *_: int) -> None:
    never = stat.S_ISUID if os.path.isdir(file) else stat.S_ISUID | stat.S_ISGID
    os.chmod(file, mode & 0o7777 & ~never)


def _set_owner(caller: Caller, file: str, user: int, group: int, *_: int) -> None:
    """Root can't give a file away here, but `tar` and `cp -a` take it for granted and would fail if told."""
    try:
        os.chown(file, *(-1 if (number := raw & 0xFFFFFFFF) == 0xFFFFFFFF else number for raw in (user, group)))
    except PermissionError:
        if os.geteuid() != 0:
            raise


def _set_nanoseconds(caller: Caller, file: str, times: int, *_: int) -> None:
    syscall("utimensat", _HERE, file.encode(), bytes(caller.read(times, 32)) if times else None, 0)


def _set_microseconds(caller: Caller, file: str, times: int, *_: int) -> None:
    syscall("utimes", file.encode(), bytes(caller.read(times, 32)) if times else None)


def _set_seconds(caller: Caller, file: str, times: int, *_: int) -> None:
    syscall("utime", file.encode(), bytes(caller.read(times, 16)) if times else None)


def _set_attribute(caller: Caller, file: str, name: int, value: int, size: int, flags: int, *_: int) -> None:
    if size > _MAX_ATTRIBUTE:
        raise _error(errno.E2BIG)
    os.setxattr(file, _attribute(caller, name), caller.read(value, size), flags & 3)


def _remove_attribute(caller: Caller, file: str, name: int, *_: int) -> None:
    os.removexattr(file, _attribute(caller, name))


def _attribute(caller: Caller, address: int) -> bytes:
    if not (name := caller.text(address)).startswith(_ATTRIBUTES):
        raise _error(errno.EPERM)
    return name


def _truncate(caller: Caller, file: str, length: int, *_: int) -> None:
    os.truncate(file, *struct.unpack("q", struct.pack("Q", length)))


class _Shape(NamedTuple):
    """How a call names its file: by a descriptor, a path or both, which come first among its arguments."""

    change: Callable[..., None]
    descriptor: bool = False
    path: bool = True
    flags: int = 0
    flags_at: int | None = None


CALLS = {
    "chmod": _Shape(_set_mode),
    "fchmod": _Shape(_set_mode, descriptor=True, path=False),
    "fchmodat": _Shape(_set_mode, descriptor=True),
    "fchmodat2": _Shape(_set_mode, descriptor=True, flags_at=3),
    "chown": _Shape(_set_owner),
    "lchown": _Shape(_set_owner, flags=_NO_FOLLOW),
    "fchown": _Shape(_set_owner, descriptor=True, path=False),
    "fchownat": _Shape(_set_owner, descriptor=True, flags_at=4),
    "utime": _Shape(_set_seconds),
    "utimes": _Shape(_set_microseconds),
    "futimesat": _Shape(_set_microseconds, descriptor=True),
    "utimensat": _Shape(_set_nanoseconds, descriptor=True, flags_at=3),
    "setxattr": _Shape(_set_attribute),
    "lsetxattr": _Shape(_set_attribute, flags=_NO_FOLLOW),
    "fsetxattr": _Shape(_set_attribute, descriptor=True, path=False),
    "removexattr": _Shape(_remove_attribute),
    "lremovexattr": _Shape(_remove_attribute, flags=_NO_FOLLOW),
    "fremovexattr": _Shape(_remove_attribute, descriptor=True, path=False),
    "truncate": _Shape(_truncate),
}


def change(name: str, notice: Notice, roots: list[str]) -> None:
    """Carry out a call, or raise its error. `roots` are real paths, and the first is the temp folder."""
    shape = CALLS[name]
    folder = notice.integer(0) if shape.descriptor else _HERE
    address = notice.arguments[shape.descriptor]
    with Caller(notice) as caller:
        if not shape.path or (not address and folder != _HERE and name in ("utimensat", "futimesat")):
            fd = caller.descriptor(folder)
        else:
            fd = caller.find(folder, address, notice.integer(shape.flags_at) if shape.flags_at else shape.flags)
        notice.check_waiting()
        file = f"/proc/self/fd/{fd}"
        if not _is_beneath(caller, file, roots):
            raise _error(errno.EACCES)
        shape.change(caller, file, *notice.arguments[shape.descriptor + shape.path :])


def _is_beneath(caller: Caller, file: str, roots: list[str]) -> bool:
    path, status = os.readlink(file), os.stat(file)
    if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
        return False
    for place, name in PLACES.items():
        if f"{path}/".startswith(f"{place}/"):
            with contextlib.suppress(OSError):
                own = os.fsencode(f"{roots[0]}/{name}{path.removeprefix(place)}")
                fd = caller.resolve(_HERE, own, os.O_PATH | os.O_NOFOLLOW, _NO_LINKS)
                if os.path.samestat(status, os.fstat(fd)):
                    return True
    if status.st_nlink == 0:
        return any(path.startswith(f"{root}/") for root in (*roots, *PLACES))
    # A file in another mount namespace can bear a path that here is another file's.
    return any(f"{path}/".startswith(f"{root}/") for root in roots) and os.path.samestat(status, os.lstat(path))
