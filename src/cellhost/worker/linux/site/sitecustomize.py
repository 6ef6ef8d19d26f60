"""Makes `multiprocessing` keep its locks and shared memory in the private temp folder.

It would use /dev/shm, which a worker without namespaces can't reach, as every process of the user shares it. Any
Python that a cell starts runs this file, so it uses nothing but the standard library, and that only when needed.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SEMAPHORE_BYTES = 64


def _path(name: str) -> str:
    return os.path.join(os.environ.get("TMPDIR", "/tmp"), "shm-" + name.replace("/", ""))


def _unlink(name: str) -> None:
    os.unlink(_path(name))


def _open(name: str, flags: int, mode: int = 0o600) -> int:
    return os.open(_path(name), flags, mode)


def _replace_primitives(_: object) -> None:
    import ctypes
    import mmap

    semaphores: Any = __import__("_multiprocessing")
    memory: Any = __import__("_posixshmem")
    native, libc = semaphores.SemLock, ctypes.CDLL(None)
    if native.__module__ != "_multiprocessing":
        return

    class SemLock(native):  # type: ignore[misc, valid-type]
        """The usual semaphore, on a page of a file."""

        def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
            lock = cls._on_file(_open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL), kind, maxvalue)
            libc.sem_init(ctypes.c_void_p(native.handle.__get__(lock)), 1, value)
            lock._name = None if unlink else name
            if unlink:
                _unlink(name)
            return lock

        @classmethod
        def _rebuild(cls, handle: object, kind: int, maxvalue: int, name: str) -> Any:
            lock = cls._on_file(_open(name, os.O_RDWR), kind, maxvalue)
            lock._name = name
            return lock

        @classmethod
        def _on_file(cls, fd: int, kind: int, maxvalue: int) -> Any:
            with open(fd, "r+b") as file:
                file.truncate(_SEMAPHORE_BYTES)
                page = mmap.mmap(fd, _SEMAPHORE_BYTES)
            lock = super()._rebuild(ctypes.addressof(ctypes.c_char.from_buffer(page)), kind, maxvalue, None)
            lock._page = page
            if not hasattr(libc, "gnu_get_libc_version"):  # Only glibc's sem_close bears one that it didn't open.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(lock))
            return lock

        @property
        def name(self) -> Any:
            return self._name

        @property
        def handle(self) -> object:
            """Only ever pickled. A child spawned with -I has skipped this file, and imports it to unpickle this."""
            return _path

    semaphores.SemLock = SemLock
    semaphores.sem_unlink = memory.shm_unlink = _unlink
    memory.shm_open = _open


def _move_heap(heap: Any) -> None:
    heap.Arena._dir_candidates = []


def _stop_measuring(executor: Any) -> None:
    """joblib's processes would look up their own memory in /proc, which only the worker can."""
    executor._USE_PSUTIL = False


_PATCHES = {
    "multiprocessing": _replace_primitives,
    "multiprocessing.heap": _move_heap,
    "joblib.externals.loky.process_executor": _stop_measuring,
}


def _has_shared_memory() -> bool:
    try:
        os.close(os.open(probe := f"/dev/shm/{os.urandom(8).hex()}", os.O_CREAT | os.O_EXCL | os.O_WRONLY))
        os.unlink(probe)
    except OSError:
        return False
    return True


class _Patcher:
    """Patches each of those modules once it has been imported."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _PATCHES or _has_shared_memory():
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        run = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (run(module), _PATCHES[name](module))
        return spec


def _add_script_folder() -> None:
    """The host asks that nothing come from the current folder, but a script still needs the modules beside it."""
    script = getattr(sys, "argv", [""])[0]
    left_out = os.environ.get("PYTHONSAFEPATH") == "cellhost" and getattr(sys.flags, "safe_path", False)
    if left_out and not script.startswith("-") and os.path.isfile(script):
        sys.path.insert(0, os.path.dirname(os.path.realpath(script)))


def _install() -> None:
    _add_script_folder()
    sys.meta_path.insert(0, _Patcher)
    for name in _PATCHES.keys() & sys.modules.keys():
        if not _has_shared_memory():
            _PATCHES[name](sys.modules[name])


_install()
