"""Ends a worker's processes and removes its temp folder once the host lets go, or dies.

Run as a script with the worker's id and the folder. It is a process of its own, since a thread in the worker
would starve behind a command that holds the interpreter. It imports nothing of cellhost, to stay small.
"""

import os
import sys

ALREADY_ENDED = b"."


def end_processes(leader: int) -> None:
    """Kill a process and its children, without waiting."""
    if sys.platform == "win32":
        taskkill = os.path.join(os.environ["SYSTEMROOT"], "System32", "taskkill.exe")
        os.spawnl(os.P_DETACH, taskkill, "taskkill", "/T", "/F", "/PID", str(leader))
        return
    try:
        os.killpg(leader, 9)
    except OSError:
        return


def _guard(leader: str, temp: str) -> None:
    if os.read(0, 1) != ALREADY_ENDED:
        end_processes(int(leader))
    if temp:
        import shutil

        shutil.rmtree(temp, ignore_errors=True)


if __name__ == "__main__":
    _guard(*sys.argv[1:])
