"""The fork server: a small, clean process that forks a confined worker on request.

A request is an `Order` with three descriptors: the wire, the log and the leash. The host hangs up the leash
to have the worker killed, and reads its exit status from it.
"""

import contextlib
import gc
import os
import resource
import selectors
import shutil
import signal
import socket
import tempfile
import traceback
from typing import NoReturn

import msgspec

from cellhost.worker.channel import Channel
from cellhost.worker.confine import landlock
from cellhost.worker.serve import serve

MAX_ORDER = 1 << 18


class Order(msgspec.Struct):
    read: tuple[str, ...]
    write: tuple[str, ...]
    network: bool
    memory_mb: int
    env: dict[str, str]
    cwd: str


def _become_worker(order: Order, wire: int, log: int, temp: str) -> NoReturn:
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.dup2(wire, 3, inheritable=False)
        os.closerange(4, 1 << 20)
        os.chdir(order.cwd if os.path.isdir(order.cwd) else temp)
        os.environ.clear()
        os.environ.update({"TMPDIR": temp, "HOME": temp} | order.env)
        tempfile.tempdir = temp
        resource.setrlimit(resource.RLIMIT_DATA, (order.memory_mb << 20,) * 2)
        rules = landlock.Ruleset(order.network)
        for path in order.read:
            rules.allow(path, landlock.READ)
        for path in (*order.write, temp, os.devnull):
            rules.allow(path, landlock.WRITE)
        rules.enforce()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    serve(Channel(3, 3))


def main() -> NoReturn:
    control = socket.socket(fileno=os.dup(0))
    selector = selectors.DefaultSelector()
    selector.register(control, selectors.EVENT_READ)
    gc.freeze()
    while selector.get_map():
        for key, _ in selector.select():
            if key.fileobj is control:
                message, fds, _, _ = socket.recv_fds(control, MAX_ORDER, 3)
                if not message:
                    selector.unregister(control)
                    continue
                wire, log, leash = fds
                temp = tempfile.mkdtemp(prefix="cellhost-")
                if (pid := os.fork()) == 0:
                    _become_worker(msgspec.json.decode(message, type=Order), wire, log, temp)
                os.close(wire)
                os.close(log)
                worker = (pid, leash, os.pidfd_open(pid), temp)
                selector.register(leash, selectors.EVENT_READ, worker)
                selector.register(worker[2], selectors.EVENT_READ, worker)
            elif selector.get_map().get(key.fd) is key:
                pid, leash, pidfd, temp = key.data
                for kill in (os.kill, os.killpg):
                    with contextlib.suppress(ProcessLookupError):
                        kill(pid, signal.SIGKILL)
                status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
                with contextlib.suppress(OSError):
                    os.write(leash, str(status).encode())
                for fd in (leash, pidfd):
                    selector.unregister(fd)
                    os.close(fd)
                shutil.rmtree(temp, ignore_errors=True)
    os._exit(0)
