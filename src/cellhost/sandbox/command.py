"""Sandboxes that start each worker with a command line, and the `process` backend."""

import contextlib
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

from cellhost.records.hooks import hookimpl
from cellhost.records.policies import Policy
from cellhost.records.sources import Source
from cellhost.sandbox.base import Sandbox, Worker, make_folders
from cellhost.sandbox.folders import FolderCheck, given_paths, temp_folder
from cellhost.sandbox.program import ChildProgram, Program
from cellhost.sandbox.remote import RemoteWorker
from cellhost.system import forks
from cellhost.system.environment import python_command
from cellhost.system.process_group import ProcessGroup
from cellhost.worker.launcher import launcher_command

_TEMP_VARIABLES = ("TMPDIR", "TEMP", "TMP")
_HOME_VARIABLES = ("HOME", "USERPROFILE")


class CommandSandbox(Sandbox):
    """Runs each worker as a subprocess that speaks on its standard input and output, and each program likewise.

    As it stands it confines nothing. Override `wrap`, and set `confines`, to put the worker in a jail.
    A jail brings its own temp folder.
    """

    def __init__(self, source: Source, policy: Policy) -> None:
        self.source = source
        self.policy = policy

    def wrap(self, command: list[str]) -> list[str]:
        """The command line that runs `command` inside the sandbox."""
        return command

    def start(self, key: str | None) -> Worker:
        make_folders(self.policy)
        python, *arguments = python_command("cellhost.worker.stdio", self.policy.python_path)
        command = self.wrap([python, f"-Xcellhost_memory_mb={self.policy.memory_mb}", *arguments])
        return _CommandWorker(command, self.source, self.policy, key, needs_temp=not self.confines)

    def start_program(self, command: list[str]) -> Program:
        if type(self).start is not CommandSandbox.start:  # `wrap` may not be all that confines its workers.
            return super().start_program(command)
        make_folders(self.policy)
        command = self.wrap(launcher_command(command, self.policy.memory_mb))
        with _group_options(self.policy, needs_temp=not self.confines) as options:
            return ChildProgram(command, **options)


@hookimpl
def cellhost_open_sandbox(source: Source, policy: Policy) -> Sandbox | None:
    return CommandSandbox(source, policy) if policy.backend == "process" else None


@contextlib.contextmanager
def _group_options(policy: Policy, needs_temp: bool) -> Iterator[dict[str, Any]]:
    """For a `ProcessGroup` that starts in the block, and which then owns the temp folder."""
    with contextlib.ExitStack() as on_failure:
        if temp := tempfile.mkdtemp(prefix="cellhost-", dir=temp_folder()) if needs_temp else "":
            on_failure.callback(os.rmdir, temp)
        # Unconfined programs would obey what a confined one has left in the data folder.
        home = policy.data_dir if not needs_temp and os.path.isdir(policy.data_dir) else temp
        folders = dict.fromkeys(_TEMP_VARIABLES, temp) | dict.fromkeys(_HOME_VARIABLES, home)
        yield {
            "temp": temp,
            "env": {name: folder for name, folder in folders.items() if folder} | policy.env,
            "cwd": policy.workspace if os.path.isdir(policy.workspace) else temp or None,
        }
        on_failure.pop_all()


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
    def __init__(self, command: list[str], source: Source, policy: Policy, key: str | None, needs_temp: bool) -> None:
        with forks.postponed, contextlib.ExitStack() as undo, contextlib.ExitStack() as theirs:
            self._wire = wire = undo.enter_context(contextlib.closing(_Wire()))
            output, their_output = os.pipe()
            undo.callback(os.close, output)
            for fd in {*wire.theirs, their_output}:
                theirs.callback(os.close, fd)
            with _group_options(policy, needs_temp) as options:
                folders = FolderCheck([*given_paths(source, policy), options["temp"]])
                options |= {"stdin": wire.theirs[0], "stdout": wire.theirs[1], "stderr": their_output}
                self._group = ProcessGroup(command, on_exit=partial(wire.shut, socket.SHUT_RDWR), **options)
            forks.withhold(wire.read_fd, output)
            undo.pop_all()
        super().__init__(source, policy, key, (wire.read_fd, wire.write_fd, output), folders)

    def kill(self) -> None:
        self._group.kill()
        self._wire.shut(socket.SHUT_RDWR)

    def interrupt(self) -> bool:
        return sys.platform != "win32" and self._group.signal(signal.SIGVTALRM)

    def _hang_up(self) -> None:
        self._wire.shut(socket.SHUT_WR)

    def _exit_status(self, seconds: float) -> int | None:
        return self._group.wait(seconds)

    def _release(self) -> None:
        self._group.join()
        self._wire.close()
