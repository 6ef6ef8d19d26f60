"""What a fork of the process must not inherit: descriptors, held locks, and imports that are half done."""

import contextlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType, MethodType
from typing import Any, cast
from weakref import WeakKeyDictionary

_IMPORT_SECONDS = 2.0

postponed = threading.RLock()
"""A fork waits while another thread holds this. Hold it, briefly, to start a program or to open what is `withheld`.

A fork in the middle of `subprocess.Popen` would keep that from returning for as long as the fork lives.
"""

_withheld: dict[int, tuple[int, int] | None] = {}
_resets: WeakKeyDictionary[object, Callable[[Any], object]] = WeakKeyDictionary()


def withhold(*fds: int) -> None:
    """In a fork, these pipes, sockets or files are the null device. Closing one needs no further step."""
    _withheld.update((fd, _identity(fd)) for fd in fds)


def in_child(method: Callable[[], object]) -> None:
    """Call a method in each fork for as long as its object lives. An object has one, which must be quick."""
    bound = cast(MethodType, method)
    _resets[bound.__self__] = bound.__func__


def _identity(fd: int) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = os.fstat(fd)
        return status.st_dev, status.st_ino
    return None


def _before() -> None:
    # The lock of a module that another thread is importing would stay held in the fork for ever.
    give_up = time.monotonic() + _IMPORT_SECONDS
    try:
        while _others_are_importing() and time.monotonic() < give_up:
            time.sleep(0.002)
    finally:
        postponed.acquire()


def _others_are_importing() -> bool:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return any(map(_imports_for_us, frames.values()))


def _imports_for_us(innermost: FrameType) -> bool:
    """Whether cellhost's code began an import. A program's own may last for as long as the program runs."""
    importing = False
    for frame, _ in traceback.walk_stack(innermost):
        if importing and str(frame.f_globals.get("__name__")).startswith(("cellhost.", "_cellhost_")):
            return True
        importing = importing or frame.f_code.co_filename == "<frozen importlib._bootstrap>"
    return False


def _after_in_child() -> None:
    # To close a descriptor would free its number, which the object that owns it still uses.
    if inherited := [fd for fd, identity in _withheld.items() if identity and _identity(fd) == identity]:
        with open(os.devnull, "r+b", buffering=0) as nothing:
            for fd in inherited:
                os.dup2(nothing.fileno(), fd, inheritable=False)
    _withheld.clear()
    for owner, reset in list(_resets.items()):
        reset(owner)
    postponed.release()


if sys.platform != "win32":
    os.register_at_fork(before=_before, after_in_parent=postponed.release, after_in_child=_after_in_child)
