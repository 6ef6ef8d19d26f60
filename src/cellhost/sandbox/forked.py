"""The default sandbox: confined workers, forked from a small server."""

import contextlib
import os
import select
import socket
import subprocess
import sys
import threading
from array import array
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from cellhost.errors import CallError, CellhostError
from cellhost.records.hooks import hookimpl
from cellhost.records.policies import Grant, Policy
from cellhost.records.sources import Source
from cellhost.sandbox.base import Sandbox, Worker, make_folders
from cellhost.sandbox.folders import FolderCheck, given_paths, temp_folder
from cellhost.sandbox.program import Program
from cellhost.sandbox.remote import RemoteWorker
from cellhost.system import forks
from cellhost.system.environment import Environment, python_command, python_path
from cellhost.worker.channel import Channel
from cellhost.worker.linux.messages import INTERRUPT, READY, SPARES, Exit, Setup, WorkerLimits, WorkerPolicy
from cellhost.worker.protocol import Kind

if TYPE_CHECKING:
    from cellhost.sandbox.proxy.server import Proxy

_ATTEMPTS = SPARES + 2
_SERVER_SECONDS = 30.0
_DESCRIPTORS = 3
_MAX_PATH = 4096
_MAX_EXIT = 1 << 17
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


def has_namespaces() -> bool:
    """Whether workers here get a /proc, a /tmp, terminals and a loopback of their own. It takes a process to tell."""
    command = python_command("cellhost.worker.linux.namespaces", python_path())
    return not why_unavailable() and subprocess.run(command, capture_output=True).stdout == b"ALL\n"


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
        self._proxy: Proxy | None = None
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
            if proxy := self._proxy:
                self._proxy = None
                proxy.close()

    def take_worker(
        self, source: Source, policy: Policy, command: list[str] | None = None, does_work: bool = True
    ) -> "_Spare":
        """Take a spare worker, and have it confine itself. With a `command`, it runs that in place of a cell."""
        own = (*source.read, *policy.extra_path, policy.workspace, policy.data_dir)
        limits = WorkerLimits(
            *_own_and_granted(policy.write, own), policy.memory_mb, policy.network, policy.hosts, policy.sockets
        )
        with self._lock:
            proxy = self._current_proxy() if policy.hosts else None
            authorities = proxy.authority.bundle if proxy and policy.hidden_keys else ""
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
                if spare.send_limits(limits, proxy.link(policy) if proxy else None) or not attempts_left:
                    break
                spare.close()
        read, granted_read = _own_and_granted(policy.read, own)
        system = None if policy.system == server.system else policy.system
        hidden = tuple(map(os.fsencode, policy.hidden))
        confinement = WorkerPolicy(
            limits,
            read,
            granted_read,
            policy.links,
            policy.network,
            policy.env,
            policy.workspace,
            policy.data_dir,
            system,
            hidden,
            command,
            does_work,
            authorities=authorities,
            toolchains=() if system is None else policy.toolchains,
        )
        try:
            _send(spare.wire, confinement)
        except OSError:
            pass  # It has died, and its output says why.
        except BaseException:
            spare.close()
            raise
        return spare

    def _current_proxy(self) -> "Proxy":
        from cellhost.sandbox.proxy.server import Proxy

        self._proxy = self._proxy or Proxy()
        return self._proxy

    def _current(self, policy: Policy) -> "_Server":
        server = self._server
        # Policies get a new tuple when the packages change, which spares most starts a look at the disk.
        if server and policy.system is server.last_system:
            return server
        environment = Environment.at(policy.python_path)
        if not server or environment != server.environment:
            self._let_go()
            server = self._server = self._start(environment, policy)
        server.last_system = policy.system
        return server

    def _start(self, environment: Environment, policy: Policy) -> "_Server":
        with contextlib.ExitStack() as on_failure:
            with forks.postponed:
                connection, theirs = socket.socketpair()
                on_failure.enter_context(connection)
                forks.withhold(connection.fileno())
                with theirs:
                    reaper = _start_reaper(theirs, environment)
            self._reapers = [old for old in self._reapers if old.poll() is None] + [reaper]
            abi = min(landlock_abi(), self._abi or sys.maxsize)
            server = _Server(connection, environment, Setup(abi, policy.system, policy.toolchains))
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

    def send_limits(self, limits: WorkerLimits, proxy: socket.socket | None) -> bool:
        """Tell the server the worker's limits. False if either has died while it waited."""
        poller = select.poll()
        poller.register(self.wire, select.POLLIN)
        with contextlib.suppress(OSError), proxy or contextlib.nullcontext():
            socket.send_fds(self.control, [msgspec.json.encode(limits)], [proxy.fileno()] if proxy else [])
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
    confines = brokers_connections = True

    def __init__(self, server: ForkServer, source: Source, policy: Policy) -> None:
        self._server = server
        self._source = source
        self._policy = policy

    def start(self, key: str | None) -> Worker:
        return self._start(key, does_work=True)

    def start_to_describe(self) -> Worker:
        return self._start(None, does_work=False)

    def _start(self, key: str | None, does_work: bool) -> Worker:
        make_folders(self._policy)
        folders = FolderCheck(given_paths(self._source, self._policy))
        spare = self._server.take_worker(self._source, self._policy, does_work=does_work)
        folders.add(spare.temp)
        return _ForkedWorker(spare, self._source, self._policy, key, folders)

    def start_program(self, command: list[str]) -> Program:
        make_folders(self._policy)
        return _ForkedProgram(self._server.take_worker(self._source, self._policy, command))


class _Control:
    """The socket on which the server is told to signal or kill one worker, and tells of its end."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self.reason = ""
        self.wanted: Grant | None = None
        self.discarded: tuple[str, ...] = ()
        self._status: int | None = None

    def interrupt(self) -> bool:
        with contextlib.suppress(OSError):
            return self._connection.send(INTERRUPT, socket.MSG_DONTWAIT) > 0
        return False

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)

    def wait(self, seconds: float) -> int | None:
        if self._status is None:
            with contextlib.suppress(OSError):
                self._connection.settimeout(seconds)
                message = self._connection.recv(_MAX_EXIT)
                ending = _decode_exit(message) if message else _SERVER_DIED
                self._status, self.reason, self.wanted = ending.status, ending.reason, ending.wanted
                self.discarded = ending.discarded
        return self._status

    def close(self) -> None:
        self.kill()  # A fork that C code has made of the host holds the socket too.
        self._connection.close()


class _ForkedProgram(Program):
    def __init__(self, spare: _Spare) -> None:
        self._control = _Control(spare.control)
        with contextlib.ExitStack() as on_failure, spare.wire as wire, open(spare.log, "rb", 0) as log:
            on_failure.callback(self._control.close)
            wire.settimeout(_SERVER_SECONDS)
            if not _is_ready(wire):
                os.set_blocking(spare.log, False)
                said = (log.read(2000) or b"").decode(errors="replace").strip()
                raise CallError("crashed", f"The sandbox couldn't start the program. {said}".strip())
            with self.open_pipes() as streams:
                socket.send_fds(wire, [READY], streams)
            on_failure.pop_all()

    def wait(self, seconds: float) -> int | None:
        status = self._control.wait(seconds)
        self.failure, self.wanted, self.discarded = self._control.reason, self._control.wanted, self._control.discarded
        return status

    def kill(self) -> None:
        self._control.kill()

    def close(self) -> None:
        with contextlib.closing(self._control):
            super().close()


def _is_ready(wire: socket.socket) -> bool:
    with contextlib.suppress(OSError):
        return wire.recv(1) == READY
    return False


class _ForkedWorker(RemoteWorker):
    def __init__(self, spare: _Spare, source: Source, policy: Policy, key: str | None, folders: FolderCheck) -> None:
        self._wire, self._control = spare.wire, _Control(spare.control)
        super().__init__(source, policy, key, (self._wire.fileno(), self._wire.fileno(), spare.log), folders)

    def interrupt(self) -> bool:
        return self._control.interrupt()

    def kill(self) -> None:
        self._control.kill()
        with contextlib.suppress(OSError):
            self._wire.shutdown(socket.SHUT_RDWR)

    def _why_killed(self) -> str:
        return self._control.reason

    def _hang_up(self) -> None:
        self._wire.shutdown(socket.SHUT_WR)

    def _exit_status(self, seconds: float) -> int | None:
        return self._control.wait(seconds)

    def _release(self) -> None:
        self.kill()
        self._wire.close()
        self._control.close()
