"""The fork server: a small, clean process that forks workers, answers for them and ends them.

It forks a few spares, and one more for each byte on its control socket. Of each it sends the host three descriptors:
the wire, the log and the leash. The host puts a spare to work with `Terms` on the leash and an `Order` on the wire, so
no secret or source passes through here. It hangs up the leash to have the worker killed, and reads the `Ending` there.
"""

import contextlib
import fcntl
import gc
import os
import resource
import select
import signal
import socket
from collections.abc import Callable
from functools import partial
from itertools import count

import msgspec

from cellhost.worker.channel import Channel
from cellhost.worker.linux import broker, folders, kernel, processes
from cellhost.worker.linux.family import Family
from cellhost.worker.linux.order import INTERRUPT, SPARES, Ending, Setup, Terms
from cellhost.worker.linux.rehearsal import PLAIN, VARIED, rehearse
from cellhost.worker.linux.scales import Scales
from cellhost.worker.linux.spare import Mould

_MAX_TERMS = 1 << 17
_MAX_DESCRIPTORS = 1 << 16
_decode_terms = msgspec.json.Decoder(Terms).decode


class _Worker:
    def __init__(self, family: Family, leash: socket.socket, handover: socket.socket, temp: str) -> None:
        self.family = family
        self.leash = leash
        self.handover = handover
        self.temp = temp
        self.listener: int | None = None
        self.terms: Terms | None = None
        self.roots: list[str] = []
        self.reason = ""


class _Server:
    def __init__(self, control: socket.socket, mould: Mould, keeper: int, temp: str) -> None:
        self._control = control
        self._mould = mould
        self._temp, self._temp_fd = temp, os.open(temp, os.O_RDONLY)
        with contextlib.suppress(OSError):
            fcntl.flock(self._temp_fd, fcntl.LOCK_SH)  # systemd's cleaner of /tmp spares a locked folder.
        self._numbers = count()
        self._poller = select.epoll()
        self._handlers: dict[int, Callable[[int], object]] = {}
        self._workers: dict[int, _Worker] = {}
        self._scales = Scales()
        self._sessions: dict[int, Family] = {}
        self._draining = self._orphaned = False
        self._deaths = kernel.signal_fd(signal.SIGCHLD)
        self._watch(self._deaths, self._on_deaths)
        self._watch(self._scales.alarms, self._scales.on_alarm)
        self._watch(control.fileno(), self._on_control)
        self._watch(keeper, self._on_keeper_gone)

    def run(self) -> None:
        self._supply(SPARES)
        while not self._orphaned and (self._workers or not self._draining):
            # One event at a time, since a handler may close and reuse the descriptor of the next.
            for fd, events in self._poller.poll(self._scales.pause(), 1):
                self._handlers[fd](events)
            for family in self._scales.overweight():
                reason = f"Its processes together used more than {family.memory >> 20} MB (memory_mb)."
                self._workers[family.pid].reason = reason
                processes.kill(family.pid)

    def _watch(self, fd: int, handler: Callable[[int], object]) -> None:
        self._handlers[fd] = handler
        self._poller.register(fd, select.EPOLLIN)

    def _unwatch(self, fd: int) -> None:
        if self._handlers.pop(fd, None):
            self._poller.unregister(fd)

    def _on_keeper_gone(self, _: int) -> None:
        self._orphaned = True

    def _on_control(self, _: int) -> None:
        with contextlib.suppress(ConnectionError):
            if self._control.recv(1):
                return self._supply(1)
        self._drain()

    def _supply(self, spares: int) -> None:
        try:
            for _ in range(spares):
                self._fork()
        except OSError:
            self._control.shutdown(socket.SHUT_WR)  # The host will hang up, and try a new server.

    def _drain(self) -> None:
        """Leave new workers to a new server. Those at work here live on, and the spares go."""
        self._draining = True
        self._unwatch(self._control.fileno())
        for worker in self._workers.values():
            self._read_leash(worker)
            if not worker.terms:
                processes.kill(worker.family.pid)

    def _fork(self) -> None:
        self._mould.refresh()
        temp = os.path.join(self._temp, name := str(next(self._numbers)))
        os.mkdir(name, 0o700, dir_fd=self._temp_fd)  # This fails if somebody has removed the folder.
        wire, hosts_wire = socket.socketpair()
        leash, hosts_leash = socket.socketpair(type=socket.SOCK_SEQPACKET)
        handover, workers_handover = socket.socketpair()
        hosts_log, log = os.pipe()
        with wire, hosts_wire, hosts_leash, workers_handover, open(log, "wb", 0), open(hosts_log, "rb", 0):
            if (pid := os.fork()) == 0:
                self._mould.become_worker(wire, log, workers_handover, temp)
            self._workers[pid] = worker = _Worker(Family(pid, self._sessions), leash, handover, temp)
            self._watch(leash.fileno(), lambda _: self._read_leash(worker))
            self._watch(handover.fileno(), partial(self._on_handover, worker))
            socket.send_fds(self._control, [b"."], [hosts_wire.fileno(), hosts_log, hosts_leash.fileno()])

    def _on_handover(self, worker: _Worker, _: int) -> None:
        self._unwatch(worker.handover.fileno())
        with worker.handover:
            for listener in socket.recv_fds(worker.handover, 1, 1)[1]:
                worker.listener = listener
                self._watch(listener, partial(self._on_call, worker, listener))

    def _read_leash(self, worker: _Worker) -> None:
        try:
            message = worker.leash.recv(_MAX_TERMS, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            message = b""
        if not message:
            self._unwatch(worker.leash.fileno())
            processes.kill(worker.family.pid)
        elif message == INTERRUPT:
            os.kill(worker.family.pid, signal.SIGVTALRM)
        else:
            worker.terms = _decode_terms(message)
            worker.family.memory = worker.terms.memory_mb << 20
            self._scales.add(worker.family)

    def _on_call(self, worker: _Worker, listener: int, events: int) -> None:
        if not events & select.EPOLLIN:
            if events & select.EPOLLHUP:
                self._unwatch(listener)
            return
        if not worker.terms:  # The host sent them before the worker could run.
            self._read_leash(worker)
        if worker.terms and not worker.roots:
            worker.roots = [worker.temp, *map(os.path.realpath, worker.terms.write), *worker.terms.granted_write]
        broker.answer(listener, worker.family, worker.roots)
        self._scales.note(worker.family)

    def _on_deaths(self, _: int) -> None:
        os.read(self._deaths, 4096)
        for pid, status in processes.reap():
            if worker := self._workers.pop(pid, None):
                self._bury(worker, status)

    def _bury(self, worker: _Worker, status: int) -> None:
        worker.family.end()
        with contextlib.suppress(OSError):  # With anything unread, the host would get a reset and not the ending.
            while worker.leash.recv(1, socket.MSG_DONTWAIT):
                pass
        with contextlib.suppress(OSError):
            worker.leash.send(msgspec.json.encode(Ending(status, worker.reason)))
        self._scales.remove(worker.family)
        for end in (worker.leash, worker.handover):
            self._unwatch(end.fileno())
            end.close()
        if worker.listener is not None:
            self._unwatch(worker.listener)
            os.close(worker.listener)
        _discard(worker.temp)


def _discard(folder: str) -> None:
    """A folder with files in it goes in the background, since no worker should wait for that."""
    try:
        os.rmdir(folder)
    except OSError:
        with contextlib.suppress(OSError):
            if os.fork() == 0:
                try:
                    kernel.close_from(0)
                    folders.remove(folder)
                finally:
                    os._exit(0)


def run(keeper: int, temp: str) -> None:
    """Serve until the host has hung up and the last worker has ended, or `keeper`, a pidfd, has."""
    kernel.prctl(kernel.SET_CHILD_SUBREAPER, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MAX_DESCRIPTORS)), hard))
    control = socket.socket(fileno=os.dup(0))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    for parameters in (VARIED, PLAIN, PLAIN):
        rehearse(parameters)
    channel = Channel(control.fileno(), control.fileno())
    try:
        mould = Mould(msgspec.json.decode(channel.receive()[-1], type=Setup))
    except (EOFError, ConnectionError):
        return
    server = _Server(control, mould, keeper, temp)
    gc.collect()
    gc.freeze()  # Else each worker's collector would touch, and so copy, every page.
    server.run()
