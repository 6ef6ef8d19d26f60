"""The default sandbox: confined workers, forked from a small server."""

import contextlib
import os
import socket
import subprocess
import threading

import msgspec

from cellhost.environment import Environment, python_command
from cellhost.errors import CellhostError
from cellhost.hookspecs import hookimpl
from cellhost.records import Policy, Source
from cellhost.sandbox.base import Sandbox, Worker
from cellhost.sandbox.remote import RemoteWorker, make_folders


class ForkServer:
    """Starts the server when a worker is first needed, and again if it dies or the packages change."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._control: socket.socket | None = None
        self._environment: Environment | None = None
        self._processes: list[subprocess.Popen[bytes]] = []

    @hookimpl
    def cellhost_open_sandbox(self, source: Source, policy: Policy) -> Sandbox | None:
        from cellhost.worker.confine import landlock

        if policy.backend != "auto":
            return None
        if not landlock.abi_version():
            raise CellhostError("This system has no Landlock. To run cells unconfined, set sandbox.backend: process.")
        return _ForkedSandbox(self, source, policy)

    @hookimpl
    def cellhost_close(self) -> None:
        with self._lock:
            if self._control:
                self._control.close()
            for process in self._processes:
                process.wait()

    def fork(self, policy: Policy, fds: list[int]) -> None:
        order = {
            "read": policy.system + policy.read,
            "write": policy.write,
            "network": policy.network,
            "memory_mb": policy.memory_mb,
            "env": policy.env,
            "cwd": policy.workspace,
        }
        with self._lock:
            environment = Environment.current()
            if not self._control or environment != self._environment or self._processes[-1].poll() is not None:
                self._control = self._restart(environment)
            socket.send_fds(self._control, [msgspec.json.encode(order)], fds)

    def _restart(self, environment: Environment) -> socket.socket:
        if self._control:
            self._control.close()
        control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = python_command("cellhost.worker.forkserver", environment.python_path)
            process = subprocess.Popen(
                command,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env={},
                cwd="/",
                start_new_session=True,
            )
        self._processes = [old for old in self._processes if old.poll() is None] + [process]
        self._environment = environment
        return control


class _ForkedSandbox(Sandbox):
    confines = True

    def __init__(self, server: ForkServer, source: Source, policy: Policy) -> None:
        self._server = server
        self._source = source
        self._policy = policy

    def start(self, class_name: str | None) -> Worker:
        make_folders(self._policy)
        return _ForkedWorker(self._server, self._source, self._policy, class_name)


class _ForkedWorker(RemoteWorker):
    def __init__(self, server: ForkServer, source: Source, policy: Policy, class_name: str | None) -> None:
        self._wire, their_wire = socket.socketpair()
        self._leash, their_leash = socket.socketpair()
        self._wire.setblocking(True)  # Whatever `socket.setdefaulttimeout` says.
        their_wire.setblocking(True)
        self._status: int | None = None
        output, their_output = os.pipe()
        try:
            server.fork(policy, [their_wire.fileno(), their_output, their_leash.fileno()])
        finally:
            their_wire.close()
            their_leash.close()
            os.close(their_output)
        super().__init__(source, policy, class_name, (self._wire.fileno(), self._wire.fileno(), output))

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            self._leash.shutdown(socket.SHUT_WR)
            self._wire.shutdown(socket.SHUT_RDWR)

    def _hang_up(self) -> None:
        self._wire.shutdown(socket.SHUT_WR)

    def _exit_status(self, seconds: float) -> int | None:
        if self._status is None:
            with contextlib.suppress(OSError, ValueError):
                self._leash.settimeout(seconds)
                self._status = int(self._leash.recv(16))
        return self._status

    def _release(self) -> None:
        self._wire.close()
        self._leash.close()
