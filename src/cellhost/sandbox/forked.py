"""The default sandbox: confined workers, forked from a small server."""

import contextlib
import os
import select
import socket
import subprocess
import sys
import threading
from array import array
from typing import NamedTuple

import msgspec

from cellhost.errors import CallError, CellhostError
from cellhost.records.hooks import hookimpl
from cellhost.records.policies import Policy
from cellhost.records.sources import Source
from cellhost.sandbox.base import Sandbox, Worker, make_folders
from cellhost.sandbox.folders import FolderCheck, given_paths, temp_folder
from cellhost.sandbox.remote import RemoteWorker
from cellhost.system import forks
from cellhost.system.environment import Environment, python_command
from cellhost.worker.channel import Channel
from cellhost.worker.linux.messages import INTERRUPT, SPARES, Exit, Setup, WorkerLimits, WorkerPolicy
from cellhost.worker.protocol import Kind

_ATTEMPTS = SPARES + 2
_SERVER_SECONDS = 30.0
_DESCRIPTORS = 3
_MAX_PATH = 4096
_SERVER_DIED = Exit(-9, "The fork server died, and the next call starts another.")
_decode_exit = msgspec.json.Decoder(Exit).decode


def why_unavailable() -> str | None:
    """Why cells can't be confined on this machine, and what to choose, in one line. None if they can."""
    if not (lack := _lack()):
        return None
    return (
        f"Cells can't be confined here: {lack}. In settings.yaml, set sandbox.backend to a sandbox plugin's name, "
        "or to `process` to run them unconfined."
    )


def landlock_abi() -> int:
    """The kernel's version of Landlock, or 0."""
    from cellhost.worker.linux import landlock

    return landlock.abi_version()


def _lack() -> str | None:
    if sys.platform != "linux":
        return "Landlock is part of Linux"
    from cellhost.worker.linux import kernel, seccomp

    if not kernel.NUMBERS:
        return "the sandbox needs 64-bit Python on x86_64 or aarch64"
    if not landlock_abi():
        return "this kernel has no Landlock (Linux 5.13 or later), or has it switched off"
    if not seccomp.can_refer():
        return "this kernel has no seccomp notifications"
    return None if os.path.exists("/proc/self/status") else "/proc isn't mounted"


class ForkServer:
    """Starts the server with the first sandbox, and again if it dies or the packages change.

    Args:
        abi: Use no more of Landlock than this version had, to try what covers for an older kernel.
    """

    def __init__(self, abi: int | None = None) -> None:
        self._abi = abi
        self._usable = False
        self._lock = threading.Lock()
        self._server: _Server | None = None
        self._reapers: list[subprocess.Popen[bytes]] = []

    @hookimpl
    def cellhost_open_sandbox(self, source: Source, policy: Policy) -> Sandbox | None:
        if policy.backend != "auto":
            return None
        if not self._usable:
            if reason := why_unavailable():
                raise CellhostError(reason)
            self._usable = True
            with self._lock, contextlib.suppress(OSError):  # It starts while the host goes on loading.
                self._current(policy)
        return _ForkedSandbox(self, source, policy)

    @hookimpl
    def cellhost_close(self) -> None:
        """Returns once every worker, and all that it started, has ended."""
        with self._lock:
            self._let_go()
            for reaper in self._reapers:
                reaper.terminate()
            while self._reapers:
                self._reapers.pop().wait()

    def take_worker(self, source: Source, policy: Policy) -> "_Spare":
        """Take a spare worker, and have it confine itself."""
        own = (*source.read, *policy.extra_path, policy.workspace, policy.data_dir)
        limits = WorkerLimits(*_own_and_granted(policy.write, own), policy.memory_mb)
        with self._lock:
            for attempts_left in reversed(range(_ATTEMPTS)):
                try:
                    server = self._current(policy)
                    spare = server.take()
                except (OSError, EOFError) as error:
                    self._let_go()
                    if attempts_left and not isinstance(error, TimeoutError):
                        continue
                    raise CallError("crashed", f"The fork server can't start a worker: {error!r}.") from None
                if not os.path.isdir(spare.temp):  # Somebody has emptied the system's temp folder.
                    self._let_go()
                    if attempts_left:
                        spare.close()
                        continue
                # The last is kept even if dead, since its output says why.
                if spare.send_limits(limits) or not attempts_left:
                    break
                spare.close()
        read, granted_read = _own_and_granted(policy.read, own)
        system = None if policy.system == server.system else policy.system
        confinement = WorkerPolicy(limits, read, granted_read, policy.network, policy.env, policy.workspace, system)
        with contextlib.suppress(OSError):
            _send(spare.wire, confinement)
        return spare

    def _current(self, policy: Policy) -> "_Server":
        server = self._server
        # Policies get a new tuple when the packages change, which spares most starts a look at the disk.
        if server and policy.system is server.last_system:
            return server
        environment = Environment.at(policy.python_path)
        if not server or environment != server.environment:
            self._let_go()
            server = self._server = self._start(environment, policy.system)
        server.last_system = policy.system
        return server

    def _start(self, environment: Environment, system: tuple[str, ...]) -> "_Server":
        with contextlib.ExitStack() as on_failure:
            with forks.postponed:
                connection, theirs = socket.socketpair()
                on_failure.enter_context(connection)
                forks.withhold(connection.fileno())
                with theirs:
                    reaper = _start_reaper(theirs, environment)
            self._reapers = [old for old in self._reapers if old.poll() is None] + [reaper]
            server = _Server(connection, environment, Setup(min(landlock_abi(), self._abi or sys.maxsize), system))
            on_failure.pop_all()
        return server

    def _let_go(self) -> None:
        """The server ends when its last worker has."""
        if server := self._server:
            self._server = None
            with server.connection, contextlib.suppress(OSError):
                server.connection.shutdown(socket.SHUT_RDWR)


def _start_reaper(server_end: socket.socket, environment: Environment) -> subprocess.Popen[bytes]:
    server_end.setblocking(True)  # Whatever `socket.setdefaulttimeout` says.
    return subprocess.Popen(
        python_command("cellhost.worker.linux.reaper", environment.python_path),
        stdin=server_end.fileno(),
        stdout=subprocess.DEVNULL,
        env={"TMPDIR": temp_folder()},
        cwd="/",
        start_new_session=True,
    )


class _Spare(NamedTuple):
    wire: socket.socket
    log: int
    control: socket.socket
    temp: str

    def send_limits(self, limits: WorkerLimits) -> bool:
        """Tell the server the worker's limits. False if either has died while it waited."""
        poller = select.poll()
        poller.register(self.wire, select.POLLIN)
        with contextlib.suppress(OSError):
            self.control.send(msgspec.json.encode(limits))
            return not poller.poll(0)
        return False

    def close(self) -> None:
        self.wire.close()
        self.control.close()
        os.close(self.log)


class _Server:
    """The host's end of one fork server, which keeps a few spares waiting in its socket."""

    def __init__(self, connection: socket.socket, environment: Environment, setup: Setup) -> None:
        self.connection = connection
        self.environment = environment
        self.system = self.last_system = setup.system
        _send(connection, setup)

    def take(self) -> _Spare:
        fds = array("i")
        poller = select.poll()
        poller.register(self.connection, select.POLLIN)
        if not poller.poll(_SERVER_SECONDS * 1000):
            raise TimeoutError("it doesn't answer")
        with forks.postponed:
            room = socket.CMSG_SPACE(_DESCRIPTORS * fds.itemsize)
            _, attached, _, _ = self.connection.recvmsg(1, room, socket.MSG_CMSG_CLOEXEC)
            fds.frombytes(attached[0][2] if attached else b"")
            forks.withhold(*fds)
        if len(fds) < _DESCRIPTORS:
            for fd in fds:
                os.close(fd)
            raise EOFError("it has ended, or the host has too many files open")
        with contextlib.suppress(OSError):  # No sooner, since the server reads ahead until it has its setup.
            self.connection.send(b".")
        wire = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fds[0])
        control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, 0, fds[2])
        return _Spare(wire, fds[1], control, os.fsdecode(control.recv(_MAX_PATH)))


def _own_and_granted(paths: tuple[str, ...], own: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return tuple(path for path in paths if path in own), tuple(path for path in paths if path not in own)


def _send(to: socket.socket, message: msgspec.Struct) -> None:
    to.setblocking(True)
    Channel(to.fileno(), to.fileno()).send(Kind.BOOT, 0, msgspec.json.encode(message))


class _ForkedSandbox(Sandbox):
    confines = True

    def __init__(self, server: ForkServer, source: Source, policy: Policy) -> None:
        self._server = server
        self._source = source
        self._policy = policy

    def start(self, key: str | None) -> Worker:
        make_folders(self._policy)
        folders = FolderCheck(given_paths(self._source, self._policy))
        spare = self._server.take_worker(self._source, self._policy)
        folders.add(spare.temp)
        return _ForkedWorker(spare, self._source, self._policy, key, folders)


class _ForkedWorker(RemoteWorker):
    def __init__(self, spare: _Spare, source: Source, policy: Policy, key: str | None, folders: FolderCheck) -> None:
        self._wire, self._control = spare.wire, spare.control
        self._exit: Exit | None = None
        super().__init__(source, policy, key, (self._wire.fileno(), self._wire.fileno(), spare.log), folders)

    def interrupt(self) -> bool:
        with contextlib.suppress(OSError):
            return self._control.send(INTERRUPT, socket.MSG_DONTWAIT) > 0
        return False

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
        with contextlib.suppress(OSError):
            self._wire.shutdown(socket.SHUT_RDWR)

    def _why_killed(self) -> str:
        return self._exit.reason if self._exit else ""

    def _hang_up(self) -> None:
        self._wire.shutdown(socket.SHUT_WR)

    def _exit_status(self, seconds: float) -> int | None:
        if self._exit is None:
            with contextlib.suppress(OSError):
                self._control.settimeout(seconds)
                message = self._control.recv(1024)
                self._exit = _decode_exit(message) if message else _SERVER_DIED
        return self._exit.status if self._exit else None

    def _release(self) -> None:
        self.kill()  # A fork that C code has made of the host holds the control socket too.
        self._wire.close()
        self._control.close()
