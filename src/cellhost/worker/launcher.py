"""Runs a program from inside a sandbox, and ends as the program did.

A sandbox kills what is left once this process ends, so it first gives the program's children a moment to finish, as
the `tee` in `make > >(tee log)` needs. It also runs as a script, with the memory limit and the command, and so imports
nothing of cellhost.
"""

import os
import select
import signal
import sys

_GRACE_SECONDS = 0.2
_NOT_FOUND, _NOT_RUNNABLE = 127, 126  # As in a shell.


def limit_memory(megabytes: int) -> None:
    if megabytes and sys.platform != "win32":
        import resource

        try:  # noqa: SIM105 (contextlib is slow to import)
            resource.setrlimit(resource.RLIMIT_DATA, (megabytes << 20,) * 2)
        except (ValueError, OSError):  # The limit is lower already, or the system has none.
            pass


def launch(command: list[str]) -> None:
    """Never returns. The program gets this process's standard streams."""
    pid, pipe = fork()
    if pid:
        end_with(pid, pipe)
    become(command)


def fork() -> tuple[int, int]:
    """Gives the child's id, or 0 in the child, and an end of the pipe that tells when all its children have ended."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    all_ended, held_by_children = os.pipe()
    os.set_inheritable(held_by_children, True)
    if not (pid := os.fork()):
        return 0, held_by_children
    os.close(held_by_children)
    return pid, all_ended


def become(command: list[str]) -> None:
    """Never returns."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except (OSError, ValueError) as error:
        if isinstance(error, OSError):
            error.filename = command[0]
        os.write(2, f"The program couldn't start: {error}.\n".encode(errors="replace"))
        os._exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE)


def end_with(pid: int, all_ended: int) -> None:
    """Never returns."""
    import resource

    os.closerange(0, 3)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    select.select([all_ended], [], [], _GRACE_SECONDS)
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)


def launcher_command(command: list[str], memory_mb: int = 0) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, str(memory_mb), *command]


if __name__ == "__main__":
    limit_memory(int(sys.argv[1]))
    launch(sys.argv[2:])
