"""A program that a sandbox runs, as its starter sees it."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from io import FileIO
from typing import Any, Self

from cellhost.records.policies import Grant
from cellhost.system import forks
from cellhost.system.process_group import ProcessGroup

EXIT_SECONDS = 2.0
"""How long `close` waits for a program that it has killed."""


class Program(ABC):
    """A running program with three unbuffered pipes. Its children end with it, and it ends with the host."""

    stdin: FileIO
    stdout: FileIO
    stderr: FileIO

    failure: str = ""
    """Why the sandbox stopped it or couldn't run it, in a sentence, once `wait` has given a status."""
    wanted: Grant | None = None
    """What would have allowed the connections that it was last refused, likewise."""
    discarded: tuple[str, ...] = ()
    """Some of what it left in a folder of its own that looks like the machine's, such as /tmp, likewise."""

    @abstractmethod
    def wait(self, seconds: float) -> int | None:
        """The exit status, which is negative for a signal. None if it is still running after `seconds`."""

    @abstractmethod
    def kill(self) -> None:
        """End it and its children now. Any thread may, until `close`; mustn't block."""

    def let_go(self) -> None:
        """Ask it to end in good order, without waiting."""
        self.stdin.close()

    def close(self) -> None:
        """Kill it if it still runs, wait for that, and free what it holds. Always the last call."""
        self.kill()
        for pipe in (self.stdin, self.stdout, self.stderr):
            pipe.close()
        self.wait(EXIT_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextlib.contextmanager
    def open_pipes(self) -> Iterator[tuple[int, int, int]]:
        """For a subclass's `__init__`: make the pipes, and lend the program's ends of them for the block."""
        with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as lent:

            def pipe(our_mode: str) -> tuple[FileIO, int]:
                with forks.postponed:
                    ends = os.pipe()
                    forks.withhold(*ends)
                ours, theirs = ends if our_mode == "r" else ends[::-1]
                lent.callback(os.close, theirs)
                return on_failure.enter_context(FileIO(ours, our_mode)), theirs

            (self.stdin, stdin), (self.stdout, stdout), (self.stderr, stderr) = pipe("w"), pipe("r"), pipe("r")
            yield stdin, stdout, stderr
            on_failure.pop_all()


class ChildProgram(Program):
    """A child of the host. `options` are those of `ProcessGroup`."""

    def __init__(self, command: list[str], **options: Any) -> None:
        self._has_temp = bool(options.get("temp"))
        with self.open_pipes() as (stdin, stdout, stderr):
            self._group = ProcessGroup(command, stdin=stdin, stdout=stdout, stderr=stderr, **options)

    def wait(self, seconds: float) -> int | None:
        return self._group.wait(seconds)

    def kill(self) -> None:
        self._group.kill()

    def let_go(self) -> None:
        super().let_go()
        self._group.let_go()

    def close(self) -> None:
        super().close()
        if self._has_temp:
            self._group.join()
