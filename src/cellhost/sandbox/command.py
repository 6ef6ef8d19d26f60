"""Sandboxes that start each worker with a command line, and the `process` backend."""

import contextlib
import os
import signal
import subprocess
import sys

from cellhost.environment import python_command
from cellhost.hookspecs import hookimpl
from cellhost.records import Policy, Source
from cellhost.sandbox.base import Sandbox, Worker
from cellhost.sandbox.remote import RemoteWorker, make_folders


class CommandSandbox(Sandbox):
    """Runs each worker as a subprocess that speaks on its standard input and output.

    As it stands it confines nothing. Override `wrap`, and set `confines`, to put the worker in a jail.
    """

    def __init__(self, source: Source, policy: Policy) -> None:
        self.source = source
        self.policy = policy

    def wrap(self, command: list[str]) -> list[str]:
        """The command line that runs `command` inside the sandbox."""
        return command

    def start(self, class_name: str | None) -> Worker:
        make_folders(self.policy)
        command = self.wrap(python_command("cellhost.worker.stdio", self.policy.python_path))
        return _CommandWorker(command, self.source, self.policy, class_name)


@hookimpl
def cellhost_open_sandbox(source: Source, policy: Policy) -> Sandbox | None:
    return CommandSandbox(source, policy) if policy.backend == "process" else None


class _CommandWorker(RemoteWorker):
    def __init__(self, command: list[str], source: Source, policy: Policy, class_name: str | None) -> None:
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=policy.env,
            cwd=policy.workspace if os.path.isdir(policy.workspace) else None,
            start_new_session=True,
        )
        assert self._process.stdin
        assert self._process.stdout
        assert self._process.stderr
        self._input, self._output = self._process.stdin, self._process.stdout
        with self._process.stderr as log:
            fds = (self._output.fileno(), self._input.fileno(), os.dup(log.fileno()))
        super().__init__(source, policy, class_name, fds)

    def kill(self) -> None:
        with contextlib.suppress(OSError):
            if sys.platform != "win32":
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()

    def _hang_up(self) -> None:
        self._input.close()

    def _exit_status(self, seconds: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(seconds)
        return None

    def _release(self) -> None:
        self.kill()
        self._output.close()
