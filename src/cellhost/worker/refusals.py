"""Tells which grant would have spared a cell its exception. The host decides whether to believe it."""

import errno
import os
import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import msgspec

from cellhost.records.policies import Grant
from cellhost.worker.linux.messages import ASK_REFUSED
from cellhost.worker.refused_paths import covered_folders, exists, folder_of, is_covered, wanted_in

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CHANGES_FILE = {"os.chmod", "os.chown", "os.truncate", "os.utime", "os.setxattr", "os.removexattr"}
_CHANGES_FOLDER = {"os.mkdir", "os.remove", "os.rmdir", "os.rename", "os.link", "os.symlink", "sqlite3.connect"}
_WATCHED = frozenset({"open", "os.listdir", "os.scandir", "subprocess.Popen", "socket.__new__"})
_WATCHED |= _CHANGES_FILE | _CHANGES_FOLDER
_REMEMBERED = 64
_ABOUT_CONNECTING = r"(?i)connect|socket|network|permission denied|EACCES"
"""A native library's exception has only its words to show that it is."""
_MAX_MESSAGE = 10_000


class Refusals:
    """A PermissionError names the path but not what was tried on it. Python's audit events do."""

    def __init__(self) -> None:
        self._recent: list[tuple[str, tuple[Any, ...]]] = []
        sys.addaudithook(self._note)

    def wanted(self, error: BaseException, since: float) -> Grant | None:
        recent, self._recent = self._recent, []
        causes, connections = list(_causes(error)), _refused_connections(since)
        wanted = next(filter(None, (_wanted(cause, recent[::-1]) for cause in causes)), None)
        if connections and (not wanted or wanted.network) and any(map(_may_be_about_connecting, causes)):
            return connections
        return wanted or next(filter(None, map(_wanted_by_message, causes)), None)

    def _note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _WATCHED:
            self._recent.append((event, arguments[1:] if event == "socket.__new__" else arguments))
            del self._recent[:-_REMEMBERED]


def _refused_connections(since: float) -> Grant | None:
    """The broker hears every connection, also those of native libraries and child processes. Elsewhere this fails."""
    if not (kernel := sys.modules.get("cellhost.worker.linux.kernel")):
        return None
    import ctypes

    answer = ctypes.create_string_buffer(1 << 15)
    microseconds, size = ctypes.c_long(int(since * 1e6)), ctypes.byref(ctypes.c_int(len(answer)))
    try:
        kernel.syscall("getsockopt", -1, ASK_REFUSED, microseconds, answer, size)
    except OSError:
        return None
    wanted: Grant | None = msgspec.json.decode(answer.value, type=Grant | None)
    return wanted


def _may_be_about_connecting(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.filename is None
    told = "".join(traceback.format_exception_only(error))
    return type(error).__name__ == "CalledProcessError" or bool(re.search(_ABOUT_CONNECTING, told))


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Libraries wrap the refusal in exceptions of their own."""
    pending = [error]
    for current in pending:
        yield current
        linked = (current.__cause__, current.__context__, *getattr(current, "exceptions", ()), *current.args)
        pending += [item for item in linked if isinstance(item, BaseException) and len(pending) < 50]


def _wanted(error: BaseException, recent: list[tuple[str, tuple[Any, ...]]]) -> Grant | None:
    kind = type(error).__name__
    if kind == "gaierror":
        return Grant(network=True)
    if isinstance(error, KeyError) and error.args and isinstance(error.args[0], str):
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        return Grant(env=(error.args[0],)) if frames and frames[-1].f_locals.get("self") is os.environ else None
    if kind == "OperationalError" and "unable to open database" in str(error):
        databases = [_path(arguments[0]) for event, arguments in recent if event == "sqlite3.connect"]
        return Grant(write=(folder_of(databases[0]),)) if databases and databases[0] else None
    if not isinstance(error, OSError) or not (isinstance(error, PermissionError) or _is_due_to_a_cover(error)):
        return None
    if not (path := _path(error.filename)):
        internet = any(event == "socket.__new__" and arguments[0] in (-1, 2, 10) for event, arguments in recent)
        return Grant(network=True) if internet else None
    event, arguments = next(((name, told) for name, told in recent if path in map(_path, told[:2])), ("", ()))
    if event == "os.mkdir" and is_covered(path):
        return Grant(write=(path,))
    if event in _CHANGES_FOLDER:
        return Grant(write=tuple({folder_of(name): 0 for name in (path, _path(error.filename2)) if name}))
    if event in _CHANGES_FILE or (event == "open" and arguments[2] & _WRITING):
        return Grant(write=(path if exists(path) else folder_of(path),))
    return Grant(read=(path,)) if isinstance(error, PermissionError) or is_covered(path) else None


def _is_due_to_a_cover(error: OSError) -> bool:
    """In a covered folder, the host's files seem to be missing, and those that may be read seem to be read-only."""
    paths = [path for path in map(_path, (error.filename, error.filename2)) if path]
    if error.errno == errno.EROFS:
        return any(path.startswith(f"{folder}/") for path in paths for folder in covered_folders)
    return error.errno == errno.ENOENT and any(map(is_covered, (*paths, *map(os.path.dirname, paths))))


def _path(value: object) -> str | None:
    return os.path.realpath(os.fsdecode(value)) if isinstance(value, str | bytes | os.PathLike) else None


def _wanted_by_message(error: BaseException) -> Grant | None:
    """Native code and child programs raise no audit events, and name the path only in their words."""
    told = (*error.args, vars(error).get("stderr"))
    text = "\n".join(os.fsdecode(part[-_MAX_MESSAGE:]) for part in told if isinstance(part, str | bytes))
    try:
        return next(wanted_in(text, os.getcwd(), _can_read), None)
    except FileNotFoundError:  # The current folder is gone.
        return None


def _can_read(path: str) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY))
    except OSError:
        return False
    return True
