"""The fork server: a small, clean process that forks workers, answers for them and ends them.

It forks a few spares, and one more for each byte that the host sends. Of each it gives the host three descriptors: the
wire, the log, and a control socket, on which it names the worker's temp folder. The host puts a spare to work with
`WorkerLimits` on the control socket and a `WorkerPolicy` on the wire, so no secret or source passes through here. It
hangs up the control socket to have the worker killed, and reads the `Exit` there.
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
from cellhost.worker.linux.memory import MemoryMonitor
from cellhost.worker.linux.messages import INTERRUPT, SPARES, Exit, Setup, WorkerLimits
from cellhost.worker.linux.namespaces import Support
from cellhost.worker.linux.private_folders import PLACES
from cellhost.worker.linux.process_tree import ProcessTree
from cellhost.worker.linux.sockets import Poller, Sockets
from cellhost.worker.linux.template import WorkerTemplate
from cellhost.worker.linux.warm_up import PLAIN, VARIED, warm_up

_MAX_MESSAGE = 1 << 17
_MAX_DESCRIPTORS = 1 << 16
_ONE_DESCRIPTOR = socket.CMSG_LEN(4)
_decode_limits = msgspec.json.Decoder(WorkerLimits).decode


class _Worker:
    sockets: Sockets

    def __init__(self, tree: ProcessTree, control: socket.socket, handover: socket.socket, temp: str) -> None:
        self.tree = tree
        self.control = control
        self.handover = handover
        self.temp = temp
        self.listener: int | None = None
        self.limits: WorkerLimits | None = None
        self.roots: list[str] = []
        self.reason = ""


class _Server:
    def __init__(self, host: socket.socket, template: WorkerTemplate, reaper: int, temp: str) -> None:
        self._host = host
        self._template = template
        self._temp, self._temp_fd = temp, os.open(temp, os.O_RDONLY)
        with contextlib.suppress(OSError):
            fcntl.flock(self._temp_fd, fcntl.LOCK_SH)  # systemd's cleaner of /tmp spares a locked folder.
        self._numbers = count()
        self._poller = select.epoll()
        self._handlers: dict[int, Callable[[int], object]] = {}
        self._workers: dict[int, _Worker] = {}
        self._memory = MemoryMonitor()
        self._sessions: dict[int, ProcessTree] = {}
        self._draining = self._orphaned = False
        self._deaths = kernel.signal_fd(signal.SIGCHLD)
        self._watch(self._deaths, self._on_deaths)
        self._watch(self._memory.alarms, self._memory.on_alarm)
        self._watch(host.fileno(), self._on_host)
        self._watch(reaper, self._on_reaper_gone)

    def run(self) -> None:
        self._supply(SPARES)
        while not self._orphaned and (self._workers or not self._draining):
            # One event at a time, since a handler may close and reuse the descriptor of the next.
            for fd, events in self._poller.poll(self._memory.pause(), 1):
                self._handlers[fd](events)
            for tree in self._memory.over_limit():
                reason = f"Its processes together used more than {tree.memory >> 20} MB (memory_mb)."
                self._workers[tree.pid].reason = reason
                processes.kill(tree.pid)

    def _watch(self, fd: int, handler: Callable[[int], object]) -> None:
        self._handlers[fd] = handler
        self._poller.register(fd, select.EPOLLIN)

    def _unwatch(self, fd: int) -> None:
        if self._handlers.pop(fd, None):
            self._poller.unregister(fd)

    def _on_reaper_gone(self, _: int) -> None:
        self._orphaned = True

    def _on_host(self, _: int) -> None:
        with contextlib.suppress(ConnectionError):
            if self._host.recv(1):
                return self._supply(1)
        self._drain()

    def _supply(self, spares: int) -> None:
        try:
            for _ in range(spares):
                self._fork()
        except OSError:
            self._host.shutdown(socket.SHUT_WR)  # The host will hang up, and try a new server.

    def _drain(self) -> None:
        """Leave new workers to a new server. Those at work here live on, and the spares go."""
        self._draining = True
        self._unwatch(self._host.fileno())
        for worker in self._workers.values():
            self._read_control(worker)
            if not worker.limits:
                processes.kill(worker.tree.pid)

    def _fork(self) -> None:
        self._template.refresh()
        temp = os.path.join(self._temp, name := str(next(self._numbers)))
        os.mkdir(name, 0o700, dir_fd=self._temp_fd)  # This fails if somebody has removed the folder.
        wire, hosts_wire = socket.socketpair()
        control, hosts_control = socket.socketpair(type=socket.SOCK_SEQPACKET)
        handover, workers_handover = socket.socketpair()
        hosts_log, log = os.pipe()
        with wire, hosts_wire, hosts_control, workers_handover, open(log, "wb", 0), open(hosts_log, "rb", 0):
            if (pid := os.fork()) == 0:
                self._template.become_worker(wire, log, workers_handover, temp)
            self._workers[pid] = worker = _Worker(ProcessTree(pid, self._sessions), control, handover, temp)
            worker.sockets = Sockets(self._template.abi, Poller(self._watch, self._unwatch))
            self._watch(control.fileno(), lambda _: self._read_control(worker))
            self._watch(handover.fileno(), partial(self._on_handover, worker))
            control.send(os.fsencode(temp))
            socket.send_fds(self._host, [b"."], [hosts_wire.fileno(), hosts_log, hosts_control.fileno()])

    def _on_handover(self, worker: _Worker, _: int) -> None:
        self._unwatch(worker.handover.fileno())
        with worker.handover:
            for listener in socket.recv_fds(worker.handover, 1, 1)[1]:
                worker.listener = listener
                self._watch(listener, partial(self._on_call, worker, listener))

    def _read_control(self, worker: _Worker) -> None:
        try:
            message, attached, _, _ = worker.control.recvmsg(_MAX_MESSAGE, _ONE_DESCRIPTOR, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            message = b""
        if not message:
            self._unwatch(worker.control.fileno())
            processes.kill(worker.tree.pid)
        elif message == INTERRUPT:
            os.kill(worker.tree.pid, signal.SIGVTALRM)
        else:
            worker.limits = _decode_limits(message)
            worker.sockets.allow(worker.limits, [fd for *_, data in attached for fd in memoryview(data).cast("i")])
            worker.tree.memory = worker.limits.memory_mb << 20
            self._memory.add(worker.tree)

    def _on_call(self, worker: _Worker, listener: int, events: int) -> None:
        if not events & select.EPOLLIN:
            if events & select.EPOLLHUP:
                self._unwatch(listener)
            return
        if not worker.limits:  # The host sent them before the worker could run.
            self._read_control(worker)
        if worker.limits and not worker.roots:
            worker.roots = [worker.temp, *map(os.path.realpath, worker.limits.write), *worker.limits.granted_write]
        broker.answer(listener, worker.tree, worker.roots, worker.sockets)
        self._memory.note(worker.tree)

    def _on_deaths(self, _: int) -> None:
        os.read(self._deaths, 4096)
        for pid, status in processes.reap():
            if worker := self._workers.pop(pid, None):
                self._clean_up(worker, status)

    def _clean_up(self, worker: _Worker, status: int) -> None:
        worker.tree.end()
        with contextlib.suppress(OSError):  # With anything unread, the host would get a reset and not the `Exit`.
            while worker.control.recv(1, socket.MSG_DONTWAIT):
                pass
        with contextlib.suppress(OSError):
            ending = Exit(status, worker.reason, worker.sockets.take_refused(), _left_in_private_folders(worker.temp))
            worker.control.send(msgspec.json.encode(ending))
        worker.sockets.close()
        self._memory.remove(worker.tree)
        for end in (worker.control, worker.handover):
            self._unwatch(end.fileno())
            end.close()
        if worker.listener is not None:
            self._unwatch(worker.listener)
            os.close(worker.listener)
        _discard(worker.temp)


def _left_in_private_folders(temp: str) -> tuple[str, ...]:
    """By the paths that the worker knew them by."""
    return tuple(f"{place}/{name}" for place, own in PLACES.items() for name in folders.filled_in(f"{temp}/{own}"))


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


def run(reaper: int, temp: str, support: Support) -> None:
    """Serve until the host has hung up and the last worker has ended, or `reaper`, a pidfd, has."""
    kernel.prctl(kernel.SET_CHILD_SUBREAPER, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MAX_DESCRIPTORS)), hard))
    host = socket.socket(fileno=os.dup(0))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    for parameters in (VARIED, PLAIN, PLAIN):
        warm_up(parameters)
    channel = Channel(host.fileno(), host.fileno())
    try:
        template = WorkerTemplate(msgspec.json.decode(channel.receive()[-1], type=Setup), support)
    except (EOFError, ConnectionError):
        return
    server = _Server(host, template, reaper, temp)
    gc.collect()
    gc.freeze()  # Else each worker's collector would touch, and so copy, every page.
    server.run()
