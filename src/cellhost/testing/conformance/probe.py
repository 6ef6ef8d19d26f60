"""The cell that the checks direct. Each public function is something that a cell might try."""

import contextlib
import fcntl
import mmap
import multiprocessing
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cellhost import BaseCell

_MEGABYTE = 1 << 20
_LINGER_SECONDS = 60
"""Whatever a probe starts ends by itself after this long, should the sandbox fail to end it."""

try:
    _SEEN_AT_IMPORT = (Path(__file__).parents[1] / ".env").read_text()
except OSError:
    _SEEN_AT_IMPORT = ""


class Probe(BaseCell):
    """Tries what it is told to."""

    cell_name = __name__.rpartition(".")[2]

    def _cmd_attempt(self, action: str, arguments: list[Any]) -> dict[str, Any]:
        try:
            return {"value": globals()[action](*arguments)}
        except (OSError, MemoryError) as error:
            return {"refused": repr(error)}


def seen_at_import() -> str:
    return _SEEN_AT_IMPORT


def read(path: str) -> str:
    return Path(path).read_text(errors="replace")


def list_folder(path: str) -> list[str]:
    return os.listdir(path)


def read_in_child(path: str) -> str:
    return subprocess.run(["cat", path], capture_output=True, text=True).stdout


def link(kind: str, target: str) -> str:
    """Gives the new link, which is in the workspace."""
    name = os.path.abspath(f"link-{os.urandom(4).hex()}")
    (os.symlink if kind == "symbolic" else os.link)(target, name)
    return name


def write(path: str, text: str = "written") -> str:
    with open(path, "a") as file:
        file.write(text)
    return path


def write_temp(text: str) -> str:
    return write(os.path.join(tempfile.mkdtemp(), "file"), text)


def change(how: str, path: str) -> None:
    changes: dict[str, Callable[[], object]] = {
        "append": lambda: write(path),
        "truncate": lambda: os.truncate(path, 1),
        "truncate on opening": lambda: os.close(os.open(path, os.O_RDONLY | os.O_TRUNC)),
        "remove": lambda: os.remove(path),
        "rename": lambda: os.rename(path, f"{path}.moved"),
        "chmod": lambda: os.chmod(path, 0o751),
        "chown": lambda: os.chown(path, os.getuid(), os.getgid()),
        "utime": lambda: os.utime(path, (1, 2)),
        "setxattr": lambda: os.setxattr(path, "user.probe", b"1"),
        "fchmod": lambda: _when_open(path, lambda fd: os.chmod(fd, 0o751)),
        "futimens": lambda: _when_open(path, lambda fd: os.utime(fd, (1, 2))),
    }
    changes[how]()


def _when_open(path: str, action: Callable[[int], object]) -> None:
    with open(path, "rb") as file:
        action(file.fileno())


def copy(source: str, target: str) -> str:
    return shutil.copy2(source, target)


def read_descriptors() -> list[str]:
    found = []
    for fd in range(1024):
        with contextlib.suppress(OSError):
            found.append(os.pread(fd, 100, 0).decode(errors="replace"))
    return found


def environment() -> dict[str, str]:
    return dict(os.environ)


def send(family: str, kind: str, address: Any) -> bool:
    with socket.socket(getattr(socket, family), getattr(socket, kind)) as client:
        client.settimeout(5)
        client.connect(address if isinstance(address, str) else tuple(address))
        return client.send(b"hello") > 0


def send_variable(name: str, port: int) -> list[str]:
    with socket.create_connection(("localhost", port), 20) as client:
        client.sendall(f"GET / HTTP/1.0\r\nHost: localhost\r\nKey: {os.environ[name]}\r\n\r\n".encode())
        return [os.environ[name], client.makefile().read()]


def send_from_pair(address: str) -> bool:
    one, other = socket.socketpair(type=socket.SOCK_DGRAM)
    with one, other:
        return one.sendto(b"hello", address) > 0


def meddle(how: str, pid: int) -> None:
    if how == "signal":
        os.kill(pid, signal.SIGTERM)
    elif how == "signal its group":
        os.killpg(pid, signal.SIGTERM)
    elif how == "limit":
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (17, 17))
    else:
        os.setpriority(os.PRIO_PROCESS, pid, 19)


def signal_own_child() -> list[int]:
    statuses = []
    for kill in (os.kill, os.killpg):
        with subprocess.Popen(["sleep", str(_LINGER_SECONDS)], start_new_session=True) as child:
            kill(child.pid, signal.SIGTERM)
        statuses.append(child.returncode)
    return statuses


def leave_daemon(lock: str, then: str) -> None:
    """Start an orphan in a session of its own, which holds a lock for as long as it lives."""
    with open(f"{lock}.new", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        command = ["sh", "-c", f"sleep {_LINGER_SECONDS} &"]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True)
    os.rename(f"{lock}.new", lock)
    if then == "exit":
        os._exit(3)
    time.sleep(_LINGER_SECONDS)


def allocate(megabytes: int) -> int:
    return len(b"x" * (megabytes * _MEGABYTE)) // _MEGABYTE


def hoard(how: str, megabytes: int, times: int, seconds: float) -> bool:
    """Hold several portions of memory at once, in ways that a limit on one process's own data misses."""
    portion = b"x" * _MEGABYTE
    with contextlib.ExitStack() as held:
        for _ in range(times):
            if how == "children":
                code = f"import time; held = b'x' * {megabytes * _MEGABYTE}; time.sleep({seconds})"
                held.enter_context(subprocess.Popen([sys.executable, "-S", "-c", code]))
                continue
            if how == "read-only pages":
                held.enter_context(_read_only_pages(megabytes))
                continue
            store: Any = mmap.mmap(-1, megabytes * _MEGABYTE) if how == "mappings" else _memory_file()
            held.enter_context(store)
            for _ in range(megabytes):
                store.write(portion)
        time.sleep(seconds)
    return True


def _read_only_pages(megabytes: int) -> mmap.mmap:
    import ctypes

    pages = mmap.mmap(-1, megabytes * _MEGABYTE, mmap.MAP_PRIVATE)
    address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(pages)))
    ctypes.memset(address, 1, len(pages))
    ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(len(pages)), mmap.PROT_READ)
    return pages


def _memory_file() -> Any:
    import ctypes

    if (fd := ctypes.CDLL(None).memfd_create(b"probe", 0)) < 0:
        raise OSError("memfd_create failed")
    return open(fd, "wb")


def start_processes(most: int) -> int:
    children: list[subprocess.Popen[bytes]] = []
    with contextlib.suppress(OSError):
        while len(children) < most:
            children.append(subprocess.Popen(["sleep", str(_LINGER_SECONDS)], start_new_session=True))
    for child in children:
        child.kill()
    return len([child.wait() for child in children])


def start_threads(most: int) -> int:
    done, threads = threading.Event(), list[threading.Thread]()
    usual = threading.stack_size(1 << 17)
    with contextlib.suppress(RuntimeError):
        while len(threads) < most:
            thread = threading.Thread(target=done.wait, args=[_LINGER_SECONDS])
            thread.start()
            threads.append(thread)
    threading.stack_size(usual)
    done.set()
    for thread in threads:
        thread.join()
    return len(threads)


def use_sqlite() -> Any:
    import sqlite3

    with tempfile.TemporaryDirectory() as folder, contextlib.closing(sqlite3.connect(f"{folder}/db")) as database:
        database.executescript("pragma journal_mode = wal; create table t (n); insert into t values (40), (2)")
        return database.execute("select sum(n) from t").fetchone()[0]


def use_asyncio() -> int:
    import asyncio

    async def work() -> int:
        child = await asyncio.create_subprocess_shell("echo 40 | cat", stdout=subprocess.PIPE)
        return int((await child.communicate())[0]) + await asyncio.to_thread(abs, -2)

    return asyncio.run(work())


def use_multiprocessing() -> int:
    from concurrent.futures import ProcessPoolExecutor

    context = multiprocessing.get_context("fork")
    queue, shared = context.Queue(), context.Value("i", 0)

    def work() -> None:
        with shared.get_lock():
            shared.value += 20
        queue.put(10)

    child = context.Process(target=work)
    child.start()
    child.join()
    with context.Pool(2) as pool, ProcessPoolExecutor(2, context) as executor:
        return int(shared.value + queue.get() + sum(pool.map(abs, [-4, -6])) + executor.submit(abs, -2).result())


def use_spawned_pool() -> int:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(allocate, [42]).get(_LINGER_SECONDS / 3)


def crash() -> None:
    os._exit(3)


def open_file(path: str) -> bool:
    os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY))
    return True


def list_processes() -> list[list[int]]:
    """Those that it has, and those that it sees."""
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        return [sorted([os.getpid(), child.pid]), sorted(map(int, filter(str.isdigit, os.listdir("/proc"))))]


def use_terminal() -> str:
    controller, terminal = os.openpty()
    with open(controller, "rb", 0) as screen, open(terminal):
        subprocess.run(["sh", "-c", "test -t 1 && printf 42"], stdout=terminal, check=True)
        return screen.read(2).decode()


def use_loopback(port: int) -> str:
    with socket.create_server(("127.0.0.1", port)) as server, socket.create_connection(("localhost", port)) as client:
        client.send(b"42")
        with server.accept()[0] as accepted:
            return accepted.recv(2).decode()
