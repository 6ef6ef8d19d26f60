"""Runs a server, and ends it and its children once the host lets go of its input, or dies.

Run as a script, at the head of a process group, with the server's command line. The SDK alone leaves the children of
a server that has exited, and can do nothing for a host that was killed. It imports nothing of cellhost, to stay small.
"""

import os
import select
import signal
import sys
import threading
import time

GRACE_SECONDS = 2


def _end_after_hang_up() -> None:
    watch = select.poll()
    watch.register(0, select.POLLHUP)  # The input itself is the server's to read.
    watch.poll()
    for number in (signal.SIGTERM, signal.SIGKILL):
        time.sleep(GRACE_SECONDS)
        os.killpg(os.getpid(), number)


def _lead(command: list[str]) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    ignored_here = (signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ)
    try:
        server = os.posix_spawnp(command[0], command, os.environ, setsigdef=ignored_here)
    except OSError as error:
        sys.exit(f"Can't run it: {error.strerror}.")
    os.closerange(1, 3)
    threading.Thread(target=_end_after_hang_up).start()
    os.waitpid(server, 0)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _lead(sys.argv[1:])
