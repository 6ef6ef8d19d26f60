"""Sandboxes that start each worker with a command line, and the `process` backend."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading

from cellhost.hookspecs import hookimpl
from cellhost.records.policies import Policy
from cellhost.records.sources import Source
from cellhost.sandbox.base import Sandbox, Worker, make_folders
from cellhost.sandbox.folders import FolderCheck, given_paths, temp_folder
from cellhost.sandbox.remote import RemoteWorker
from cellhost.system import forks
from cellhost.system.environment import python_command
from cellhost.worker import guard

_TEMP_VARIABLES = ("TMPDIR", "TEMP", "TMP", "HOME", "USERPROFILE")


class CommandSandbox(Sandbox):
    """Runs each worker as a subprocess that speaks on its standard input and output.

    As it stands it confines nothing. Override `wrap`, and set `confines`, to put the worker in a jail.
    A jail brings its own temp folder.
    """

    def __init__(self, source: Source, policy: Policy) -> None:
        self.source = source
        self.policy = policy

    def wrap(self, command: list[str]) -> list[str]:
        """The command line that runs `command` inside the sandbox."""
        return command

    def start(self, class_name: str | None) -> Worker:
        make_folders(self.policy)
        python, *arguments = python_command("cellhost.worker.stdio", self.policy.python_path)
        command = self.wrap([python, f"-Xcellhost_memory_mb={self.policy.memory_mb}", *arguments])
        return _CommandWorker(command, self.source, self.policy, class_name, needs_temp=not self.confines)


@hookimpl
def cellhost_open_sandbox(source: Source, policy: Policy) -> Sandbox | None:
    return CommandSandbox(source, policy) if policy.backend == "process" else None


class _Wire:
    """A socket where the system can give one to a child, since shutting it down wakes a reader, whoever holds it."""

    def __init__(self) -> None:
        if sys.platform == "win32":
            (self.read_fd, their_output), (their_input, self.write_fd) = os.pipe(), os.pipe()
            self._ours = [open(self.read_fd, "rb", 0), open(self.write_fd, "wb", 0)]  # noqa: SIM115
        else:
            ours, theirs = socket.socketpair()
            ours.setblocking(True)  # Whatever `socket.setdefaulttimeout` says.
            theirs.setblocking(True)
            self._ours = [ours]
            self.read_fd = self.write_fd = ours.fileno()
            their_input = their_output = theirs.detach()
        self.theirs = (their_input, their_output)

    def shut(self, how: int) -> None:
        with contextlib.suppress(OSError):
            if sys.platform != "win32":
                self._ours[0].shutdown(how)
            elif how == socket.SHUT_WR:
                self._ours[1].close()

    def close(self) -> None:
        for end in self._ours:
            end.close()


class _CommandWorker(RemoteWorker):
    def __init__(
        self, command: list[str], source: Source, policy: Policy, class_name: str | None, needs_temp: bool
    ) -> None:
        self._host_pid = os.getpid()
        with forks.postponed, contextlib.ExitStack() as undo, contextlib.ExitStack() as theirs:
            self._wire = wire = undo.enter_context(contextlib.closing(_Wire()))
            output, their_output = os.pipe()
            undo.callback(os.close, output)
            for fd in {*wire.theirs, their_output}:
                theirs.callback(os.close, fd)
            if temp := tempfile.mkdtemp(prefix="cellhost-", dir=temp_folder()) if needs_temp else "":
                undo.callback(os.rmdir, temp)
            folders = FolderCheck([*given_paths(source, policy), temp])
            self._process = subprocess.Popen(
                command,
                stdin=wire.theirs[0],
                stdout=wire.theirs[1],
                stderr=their_output,
                env=dict.fromkeys(_TEMP_VARIABLES if temp else (), temp) | policy.env,
                cwd=policy.workspace if os.path.isdir(policy.workspace) else temp or None,
                start_new_session=True,
            )
            undo.callback(self._process.wait)
            undo.callback(self._process.kill)
            self._guard = subprocess.Popen(
                [sys.executable, "-I", "-S", guard.__file__, str(self._process.pid), temp],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            assert self._guard.stdin
            forks.withhold(wire.read_fd, output, self._guard.stdin.fileno())
            undo.pop_all()
        super().__init__(source, policy, class_name, (wire.read_fd, wire.write_fd, output), folders)
        self._exited = threading.Event()
        self._reaper = threading.Thread(target=self._reap, name=f"cellhost-reap-{source.name}", daemon=True)
        self._reaper.start()

    def kill(self) -> None:
        # Once it has ended, its id may be another's.
        if self._process.returncode is None and os.getpid() == self._host_pid:
            guard.end_processes(self._process.pid)
        self._wire.shut(socket.SHUT_RDWR)

    def interrupt(self) -> bool:
        if sys.platform == "win32" or self._process.returncode is not None:
            return False
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGVTALRM)
        return True

    def _reap(self) -> None:
        """Its children go with the worker, so none can hold its output open."""
        self._process.wait()
        guard.end_processes(self._process.pid)
        self._wire.shut(socket.SHUT_RDWR)
        self._exited.set()
        self._guard.communicate(guard.ALREADY_ENDED)

    def _hang_up(self) -> None:
        self._wire.shut(socket.SHUT_WR)

    def _exit_status(self, seconds: float) -> int | None:
        return self._process.returncode if self._exited.wait(seconds) else None

    def _release(self) -> None:
        if self._exited.is_set():
            self._reaper.join()
        self._wire.close()
