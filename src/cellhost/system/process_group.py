"""Runs a program so that neither it nor its children outlive the host, and its children don't outlive it."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

from cellhost.system import forks, guard


class ProcessGroup:
    """Starts the program. `options` go to `subprocess.Popen`.

    Args:
        grace: Once the host has let go or died, the seconds until SIGTERM, and again until SIGKILL. 0 kills at once.
        temp: A folder to remove afterwards.
        on_exit: Called on another thread once the program has ended.
    """

    def __init__(
        self,
        command: list[str],
        *,
        grace: float = 0,
        temp: str = "",
        on_exit: Callable[[], object] = lambda: None,
        **options: Any,
    ) -> None:
        self._host_pid = os.getpid()
        self._exited = threading.Event()
        self._telling = threading.Lock()
        with forks.postponed, contextlib.ExitStack() as undo:
            self.process: subprocess.Popen[bytes] = subprocess.Popen(command, start_new_session=True, **options)
            undo.enter_context(self.process)
            undo.callback(self.kill)
            self._guard = subprocess.Popen(
                [sys.executable, "-I", "-S", guard.__file__, str(self.process.pid), str(grace), temp],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            undo.callback(self._guard.communicate)
            pipes = (self._guard.stdin, self.process.stdin, self.process.stdout, self.process.stderr)
            forks.withhold(*(pipe.fileno() for pipe in pipes if pipe))
            self._reaper = threading.Thread(target=self._reap, args=(on_exit,), name="cellhost-reap", daemon=True)
            self._reaper.start()
            undo.pop_all()

    def kill(self) -> None:
        if self._is_ours():
            guard.signal_group(self.process.pid)

    def signal(self, number: int) -> bool:
        return self._is_ours() and guard.signal_group(self.process.pid, number)

    def let_go(self) -> None:
        """End the group after its grace, without waiting."""
        self._tell_guard(b"")

    def wait(self, seconds: float) -> int | None:
        """The exit status, which is negative for a signal. None if the program is still running after `seconds`."""
        return self.process.returncode if self._exited.wait(seconds) else None

    def join(self) -> None:
        """If the program has ended, wait until its temp folder is gone."""
        if self._exited.is_set():
            self._reaper.join()

    def _is_ours(self) -> bool:
        """Not in a fork of the host, nor once the program has ended, when its id may be another's."""
        return self.process.returncode is None and os.getpid() == self._host_pid

    def _reap(self, on_exit: Callable[[], object]) -> None:
        self.process.wait()
        guard.signal_group(self.process.pid)
        on_exit()
        self._exited.set()
        self._tell_guard(guard.ALREADY_ENDED)
        self._guard.wait()

    def _tell_guard(self, last_word: bytes) -> None:
        assert self._guard.stdin
        with self._telling, contextlib.suppress(OSError, ValueError), self._guard.stdin as pipe:
            pipe.write(last_word)
