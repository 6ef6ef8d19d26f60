"""Ends a process group and removes its temp folder once the host lets go, or dies.

Run as a script with the group's id, its seconds of grace and the folder. It is a process of its own, since a thread in
the group would starve behind a command that holds the interpreter. It imports nothing of cellhost, to stay small.
"""

import os
import sys
import time

ALREADY_ENDED = b"."
_TERMINATE, _KILL = 15, 9
_POLL_SECONDS = 0.02


def signal_group(leader: int, number: int = _KILL) -> bool:
    """Signal a process and its children, without waiting. False if there are none. Windows can only kill."""
    if sys.platform == "win32":
        taskkill = os.path.join(os.environ["SYSTEMROOT"], "System32", "taskkill.exe")
        return number == _KILL and bool(os.spawnl(os.P_DETACH, taskkill, "taskkill", "/T", "/F", "/PID", str(leader)))
    try:
        os.killpg(leader, number)
    except OSError:
        return False
    return True


def _end(leader: int, grace: float) -> None:
    for number in (_TERMINATE, _KILL) if grace else (_KILL,):
        give_up = time.monotonic() + grace
        while time.monotonic() < give_up and signal_group(leader, 0):
            time.sleep(_POLL_SECONDS)
        signal_group(leader, number)


def _guard(leader: str, grace: str, temp: str) -> None:
    if os.read(0, 1) != ALREADY_ENDED:
        _end(int(leader), float(grace))
    if temp:
        import shutil

        shutil.rmtree(temp, ignore_errors=True)


if __name__ == "__main__":
    _guard(*sys.argv[1:])
