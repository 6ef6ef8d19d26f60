"""The fork server's parent. It inherits every orphan, and ends them all when the host or the server ends."""

import os
import select
import signal
from typing import NoReturn

from cellhost.worker.linux import folders, kernel, namespaces, processes

_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def main() -> NoReturn:
    """Standard input is the host's socket to the server."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, (*_STOPS, signal.SIGCHLD))
    namespaces.enter_as_reaper(support := namespaces.support())
    kernel.prctl(kernel.SET_CHILD_SUBREAPER, 1)
    # The socket alone wouldn't tell of the host's end, since a fork of the host may hold it too.
    host, reaper = (kernel.syscall("pidfd_open", pid, 0) for pid in (os.getppid(), os.getpid()))
    temp = folders.make_root()
    try:
        if server := os.fork():
            os.close(0)
            select.select([host, kernel.syscall("pidfd_open", server, 0), kernel.signal_fd(*_STOPS)], [], [])
        else:
            from cellhost.worker.forkserver import run

            namespaces.enter_as_server(support)
            run(reaper, temp, support)
    except Exception:
        import traceback

        traceback.print_exc()
    finally:  # Each of the two does this, in case the other was killed.
        processes.end_descendants()
        folders.remove(temp)
        os._exit(0)
