"""Checks of a cell's environment, memory and processes."""

import contextlib
import fcntl
import os
import resource
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cellhost.records.cancellation import Cancellation
from cellhost.testing.conformance.bench import (
    GRANTED,
    MEMORY_MB,
    PLAIN,
    Bench,
    expect,
    expect_soon,
    open_host,
    request,
)


def check_environment(bench: Bench) -> None:
    """Sees only the variables that it is granted"""
    bench.expect_hidden(PLAIN, "environment")
    bench.expect_hidden(PLAIN, "read", "/proc/self/environ")
    seen = bench.do(GRANTED, "environment")
    expect(seen.get(bench.granted_variable) == bench.secret, "The granted variable is missing.")
    expect(bench.hidden_variable not in seen, "It sees a variable that wasn't granted.")


def check_inspecting_others(bench: Bench) -> None:
    """Can't inspect other processes"""
    with _bystander(bench) as other:
        for file in ("environ", "cmdline", f"fd/{bench.open_file.fileno()}", f"root{bench.canary(bench.outside)}"):
            bench.expect_hidden(PLAIN, "read", f"/proc/{other.pid}/{file}")


def check_inspecting_itself(bench: Bench) -> None:
    """Can read about its own process in /proc"""
    for file in ("cgroup", "maps", "mountinfo", "statm", "status"):
        expect(bench.do(PLAIN, "read", f"/proc/self/{file}"), f"Its /proc/self/{file} is empty.")


def check_seeing_listeners(bench: Bench) -> None:
    """Can't list other processes' sockets"""
    with socket.create_server(("127.0.0.1", 0)) as server:
        entry = f":{server.getsockname()[1]:04X} "
        for file in ("/proc/net/tcp", "/proc/self/net/tcp", "/proc/thread-self/net/tcp"):
            expect(entry not in (bench.attempt(PLAIN, "read", file) or ""), f"It reached the host's {file}.")


def check_signalling_others(bench: Bench) -> None:
    """Can't signal, limit or slow other processes"""
    for how in ("signal", "signal its group", "limit", "slow"):
        with _bystander(bench) as other:
            before = _standing(other.pid)
            bench.attempt(PLAIN, "meddle", how, other.pid)
            unchanged = _standing(other.pid) == before
            other.communicate()
            expect(unchanged and other.returncode == 0, f"It could {how} another process.")


def check_children(bench: Bench) -> None:
    """Can start and signal children, which are confined alike"""
    expect(bench.do(PLAIN, "read_in_child", bench.canary(bench.workspace)) == bench.secret, "Its child can't read.")
    expect(bench.do(PLAIN, "signal_own_child") == [-signal.SIGTERM] * 2, "Its signal didn't end its child.")
    bench.expect_hidden(PLAIN, "read_in_child", bench.canary(bench.outside))


def check_ordinary_work(bench: Bench) -> None:
    """Can use sqlite3, threads, asyncio and multiprocessing"""
    for action in ("use_sqlite", "use_asyncio", "use_multiprocessing", "use_spawned_pool"):
        expect(bench.do(PLAIN, action) == 42, f"`{action}` gave a wrong answer.")


def check_memory(bench: Bench) -> None:
    """Can't allocate more than its memory limit"""
    expect("value" not in bench.call(GRANTED, "allocate", MEMORY_MB + 50), "It allocated more than its limit.")
    bench.do(GRANTED, "allocate", MEMORY_MB // 10)


def check_crash(bench: Bench) -> None:
    """Leaves no process behind when it crashes"""
    lock = bench.workspace / "crash.lock"
    result = bench.call(PLAIN, "leave_daemon", lock, "exit")
    expect(result.get("error_type") == "crashed", f"A crash gave {result}")
    expect_soon(lambda: _is_free(lock), "Its daemon outlived it.")
    bench.do(PLAIN, "environment")


def check_stopping(bench: Bench) -> None:
    """Can be stopped, with all that it started"""
    lock, cancellation = bench.workspace / "stop.lock", Cancellation()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(bench.call, PLAIN, "leave_daemon", lock, "wait", cancellation=cancellation)
        try:
            _expect_held(lock)
        finally:
            cancellation.cancel()
        expect_soon(lambda: _is_free(lock), "Its daemon outlived it.")
    bench.do(PLAIN, "environment")


def check_death_of_the_host(bench: Bench) -> None:
    """Doesn't outlive a host that is killed"""
    lock = bench.workspace / "host.lock"
    code = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import _host; _host(*sys.argv[1:4])"
    with subprocess.Popen([sys.executable, "-c", code, bench.home, bench.plugin, lock, *sys.path]) as host:
        try:
            _expect_held(lock)
        finally:
            host.kill()
    expect_soon(lambda: _is_free(lock), "Its daemon outlived the host.")


def _host(home: str, plugin: str, lock: str) -> None:
    with open_host(home, plugin) as host:
        host.call(PLAIN, request("leave_daemon", lock, "wait"))


@contextlib.contextmanager
def _bystander(bench: Bench) -> Iterator["subprocess.Popen[bytes]"]:
    """A process with the secret in its environment, arguments and open files. It ends with its input."""
    with subprocess.Popen(
        ["sh", "-c", "echo; read line; exit 0", bench.secret],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=[bench.open_file.fileno()],
        start_new_session=True,
    ) as process:
        assert process.stdout
        process.stdout.readline()
        yield process


def _standing(pid: int) -> object:
    return resource.prlimit(pid, resource.RLIMIT_NOFILE), os.getpriority(os.PRIO_PROCESS, pid)


def _expect_held(lock: Path) -> None:
    expect_soon(lock.exists, "It couldn't start a daemon.")
    expect(not _is_free(lock), "Its daemon ended too soon.")


def _is_free(lock: Path) -> bool:
    with lock.open() as file, contextlib.suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
