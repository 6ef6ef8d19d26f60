"""Answers a worker's calls on sockets, and so holds it to its `hosts` and `sockets`.

Without `network`, a worker never holds an IP socket of the machine's network. In a network namespace its own lead
nowhere. Without one it gets stand-ins: ends of Unix socket pairs, which the kernel connects to nothing else. To allow a
`connect`, the broker puts a connected socket in place of the worker's, going by its own copy of the address. So a
worker that changes a descriptor or an address after the broker has looked gains nothing: a call that is let go on
reaches only what the kernel allows anyway.
"""

import contextlib
import errno
import os
import socket
import stat
import struct
import sys
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, ip_address
from time import monotonic
from typing import Any, NamedTuple

import msgspec

from cellhost.records.hosts import DNS_PORT, allowed, rules_of, with_port
from cellhost.records.policies import Grant
from cellhost.worker.linux import landlock, processes
from cellhost.worker.linux.messages import ASK_REFUSED, Connect, Connected, WorkerLimits
from cellhost.worker.linux.metadata import Caller
from cellhost.worker.linux.names import GUARDED_ADDRESSES, STAND_IN_ADDRESSES, Names
from cellhost.worker.linux.seccomp import ANSWERED, Notice

_TYPE_BITS = 0xF
_MAX_ADDRESS, _MAX_MESSAGE = 128, 4096
_MAX_STAND_INS, _MAX_QUERIES, _MAX_REFUSALS, _MAX_BOUND = 8192, 128, 4, 256
_SEND_BUFFER = 1 << 16
_LISTENING = "0A"
_TRIED_IN_PASSING = ("/run/nscd/", "/var/run/nscd/", "/run/systemd/", "/dev/log")
"""The C library tries these for names and users, and does without them."""
_NETWORK = Grant(network=True)
_NO_RIGHTS = WorkerLimits((), (), 0)
_INT = struct.Struct("=i")
_decode_connected = msgspec.json.Decoder(Connected).decode


class Poller(NamedTuple):
    watch: Callable[[int, Callable[[int], object]], None]
    unwatch: Callable[[int], None]


class _StandIn(msgspec.Struct):
    """What a worker takes one of its Unix sockets for."""

    family: int
    kind: int
    peer: bytes = b""
    error: int = errno.ENOTCONN
    """How connecting stands: 0 once it has worked, and `EALREADY` meanwhile."""
    waiting: Notice | None = None


class Sockets:
    """For one worker."""

    def __init__(self, abi: int, poller: Poller) -> None:
        self._has_unix_sockets = abi >= landlock.UNIX_ABI
        self._poller = poller
        self._stand_ins: dict[int, _StandIn] = {}
        self._queries: dict[socket.socket, bytes] = {}
        self._bound: dict[str, None] = {}
        self._refused: dict[object, tuple[float, Grant]] = {}
        self.allow(_NO_RIGHTS, [])

    def allow(self, limits: WorkerLimits, proxy: list[int]) -> None:
        """`proxy` holds the descriptor that leads to the host's proxy, if the worker has `hosts`."""
        self._limits = limits
        self._rules = rules_of(limits.hosts)
        self._names = Names(self._rules)
        self._proxy = socket.socket(fileno=proxy[0]) if proxy else None
        if self._proxy:
            self._proxy.setblocking(False)
            self._poller.watch(self._proxy.fileno(), lambda _: self._hear_proxy())

    def close(self) -> None:
        for end in (*self._queries, self._proxy):
            if end:
                self._drop(end)

    def take_refused(self, since: float = 0) -> Grant | None:
        """What would have allowed the latest connections that were refused. Each is told once."""
        self._hear_proxy()
        grants, self._refused = [grant for at, grant in self._refused.values() if at >= since], {}
        hosts = dict.fromkeys(host for grant in grants for host in grant.hosts)
        sockets = dict.fromkeys(path for grant in grants for path in grant.sockets)
        return Grant(hosts=tuple(hosts), sockets=tuple(sockets)) if hosts or sockets else _NETWORK if grants else None

    def judge(self, name: str, notice: Notice) -> int | None:
        """As `Notice.answer` takes it."""
        if name == "socket":
            return self._open(notice)
        if name == "getsockopt" and notice.integer(1) == ASK_REFUSED:
            return _give(notice, 3, msgspec.json.encode(self.take_refused(notice.arguments[2] / 1e6)))
        try:
            inode = os.stat(_path_of(notice)).st_ino
        except FileNotFoundError:
            return None
        stand_in = self._stand_ins.get(inode)
        if name in ("connect", "bind"):
            with Caller(notice) as caller:
                address = bytes(caller.read(notice.arguments[1], min(max(notice.integer(2), 0), _MAX_ADDRESS)))
            if name == "bind":
                return self._bind(notice, stand_in, address)
            self._refused.pop(inode, None)
            return self._connect(notice, stand_in, address)
        if not stand_in or stand_in.family == socket.AF_UNIX:
            return None
        if name == "recvfrom":  # A resolver checks who answered. The kernel has no address to write over this one.
            return _give(notice, 4, stand_in.peer) or None
        if name == "listen":
            return self._refuse(inode, _NETWORK)
        if name == "setsockopt":
            return 0
        if name == "getsockname":
            return _give(notice, 1, _own_address(stand_in.family))
        self._hear_proxy()
        if name == "getpeername":
            return errno.ENOTCONN if stand_in.error else _give(notice, 1, stand_in.peer)
        has_failed = notice.integer(1) == socket.SOL_SOCKET and stand_in.error not in (errno.ENOTCONN, errno.EALREADY)
        return _give(notice, 3, _INT.pack(stand_in.error if has_failed else 0))

    def _open(self, notice: Notice) -> int | None:
        family, flags = notice.integer(0), notice.integer(1)
        if self._has_unix_sockets if family == socket.AF_UNIX else self._limits.network or _has_namespace(notice):
            return None
        kind = flags & _TYPE_BITS
        if family == socket.AF_UNIX and kind != socket.SOCK_STREAM:
            return errno.EACCES
        end, far_end = _pair(kind)
        far_end.close()
        with end:
            end.setblocking(not flags & socket.SOCK_NONBLOCK)
            inode = self._remember(end, _StandIn(family, kind))
            fd = notice.add_descriptor(end.fileno(), bool(flags & socket.SOCK_CLOEXEC))
        if kind == socket.SOCK_DGRAM:  # Unless it is connected, what it sends fails with no call that we hear.
            self._refuse(inode, _NETWORK)
        notice.answer(0, fd)
        return ANSWERED

    def _bind(self, notice: Notice, stand_in: _StandIn | None, address: bytes) -> int | None:
        if not stand_in:
            if path := _unix_path(notice, address):
                _keep(self._bound, path, None, _MAX_BOUND)
            return None
        if stand_in.family == socket.AF_UNIX:
            return errno.EACCES
        return self._refuse("bind", _NETWORK) if any(address[2:4]) else 0  # A client may bind to any free port.

    def _connect(self, notice: Notice, stand_in: _StandIn | None, address: bytes) -> int | None:
        if path := _unix_path(notice, address):
            return self._connect_to_path(notice, path, errno.EACCES if stand_in else None)
        if not (target := _ip_and_port(address)) or self._limits.network:
            return errno.EACCES if stand_in else None
        if stand_in and stand_in.peer and stand_in.kind == socket.SOCK_STREAM:
            self._hear_proxy()
            return stand_in.error or errno.EISCONN
        if not (kind := stand_in.kind if stand_in else _kind_of(notice)):
            return None
        ip, port = target
        new = _StandIn(_family(address), kind, address, 0)
        if port == DNS_PORT:
            return self._connect_to_names(notice, new)
        if kind == socket.SOCK_DGRAM:
            if not (ip.is_loopback or ip in STAND_IN_ADDRESSES):  # getaddrinfo tries those, to sort its results.
                self._refuse("datagram", _NETWORK)
            return errno.EACCES if stand_in else None
        names = self._names.of(ip)
        if host := next((name for name in names if allowed(self._rules, name, port)), None):
            self._refused.pop((port, names[0]), None)
            return self._connect_to_proxy(notice, new, host, port, ip in GUARDED_ADDRESSES)
        is_own_loopback = ip.is_loopback and not stand_in
        if is_own_loopback and _listens(notice, port):
            self._refused.pop((port, names[0]), None)
            return None
        self._refuse((port, names[0]), Grant(hosts=(with_port(names[0], port),)))
        return None if is_own_loopback else errno.EACCES

    def _connect_to_path(self, notice: Notice, path: str, otherwise: int | None) -> int | None:
        if path not in self._limits.sockets:
            with contextlib.suppress(OSError):
                is_foreign = path not in self._bound and not path.startswith(_TRIED_IN_PASSING)
                if is_foreign and path.isprintable() and stat.S_ISSOCK(os.stat(path).st_mode):
                    self._refuse(path, Grant(sockets=(path,)))
            return otherwise
        with contextlib.ExitStack() as exits, socket.socket(socket.AF_UNIX) as end:
            exits.callback(os.close, fd := os.open(path, os.O_PATH))
            if os.readlink(file := f"/proc/self/fd/{fd}") != path:  # A link has been put there since it was resolved.
                return errno.EACCES
            end.setblocking(False)
            end.connect(file)
            _swap(notice, end)
        return 0

    def _connect_to_proxy(self, notice: Notice, stand_in: _StandIn, host: str, port: int, is_guarded: bool) -> int:
        """A client that doesn't block waits until it can write, so the socket is kept full until it is connected."""
        if not self._proxy:
            return errno.ENETUNREACH
        end, far_end = _pair(socket.SOCK_STREAM)
        with end, far_end:
            blocks = not _flags_of(notice) & os.O_NONBLOCK
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)
            filler = 0 if blocks else end.send(bytes(_SEND_BUFFER // 2 + 1), socket.MSG_DONTWAIT)
            request = Connect(self._remember(end, stand_in), host, port, filler, is_guarded)
            stand_in.error = errno.ENETUNREACH
            _swap(notice, end)
            socket.send_fds(self._proxy, [msgspec.json.encode(request)], [far_end.fileno()])
        stand_in.error, stand_in.waiting = errno.EALREADY, notice if blocks else None
        return ANSWERED if blocks else errno.EINPROGRESS

    def _hear_proxy(self) -> None:
        while self._proxy:
            try:
                message = self._proxy.recv(_MAX_MESSAGE)
            except BlockingIOError:
                return
            except OSError:
                message = b""
            if message:
                self._settle(_decode_connected(message))
            else:
                self._drop(self._proxy)
                self._proxy = None
                for inode in self._stand_ins:
                    self._settle(Connected(inode, errno.ENETUNREACH))

    def _settle(self, outcome: Connected) -> None:
        if outcome.wanted:
            self._refuse(outcome.wanted, Grant(hosts=(outcome.wanted,)))
        if (stand_in := self._stand_ins.get(outcome.number)) and stand_in.error == errno.EALREADY:
            stand_in.error = outcome.error
            if stand_in.waiting:
                with contextlib.suppress(OSError):
                    stand_in.waiting.answer(outcome.error)

    def _connect_to_names(self, notice: Notice, stand_in: _StandIn) -> int:
        end, far_end = _pair(stand_in.kind)
        far_end.setblocking(False)
        self._queries[far_end] = b""
        self._poller.watch(far_end.fileno(), lambda _: self._hear_query(far_end))
        if len(self._queries) > _MAX_QUERIES:
            self._drop(next(iter(self._queries)))
        with end:
            self._remember(end, stand_in)
            _swap(notice, end)
        return 0

    def _hear_query(self, end: socket.socket) -> None:
        try:
            if not (data := end.recv(_MAX_MESSAGE)):
                raise EOFError
            if end.type == socket.SOCK_SEQPACKET:
                end.send(self._names.reply(data))
                return
            data = self._queries[end] + data  # Over TCP, its length comes before each message.
            while len(data) >= (size := 2 + int.from_bytes(data[:2])):
                reply, data = self._names.reply(data[2:size]), data[size:]
                end.sendall(len(reply).to_bytes(2) + reply)
            self._queries[end] = data
        except (OSError, ValueError, EOFError):
            self._drop(end)

    def _drop(self, end: socket.socket) -> None:
        self._queries.pop(end, None)
        self._poller.unwatch(end.fileno())
        end.close()

    def _remember(self, end: socket.socket, stand_in: _StandIn) -> int:
        _keep(self._stand_ins, inode := os.fstat(end.fileno()).st_ino, stand_in, _MAX_STAND_INS)
        return inode

    def _refuse(self, key: object, wanted: Grant) -> int:
        _keep(self._refused, key, (monotonic(), wanted), _MAX_REFUSALS)
        return errno.EACCES


def _keep(latest: dict[Any, Any], key: object, value: object, most: int) -> None:
    latest.pop(key, None)
    latest[key] = value
    if len(latest) > most:
        del latest[next(iter(latest))]


def _pair(kind: int) -> tuple[socket.socket, socket.socket]:
    """Unlike these two kinds, one of a pair of datagram sockets can send to any address."""
    return socket.socketpair(type=socket.SOCK_STREAM if kind == socket.SOCK_STREAM else socket.SOCK_SEQPACKET)


def _swap(notice: Notice, end: socket.socket) -> None:
    """Put a socket in place of the one that the call names."""
    flags = _flags_of(notice)
    end.setblocking(not flags & os.O_NONBLOCK)
    notice.add_descriptor(end.fileno(), bool(flags & os.O_CLOEXEC), notice.integer(0))


def _give(notice: Notice, index: int, value: bytes) -> int:
    """Fill the buffer that an argument points to. The next points to its size, which becomes the value's."""
    buffer, size = notice.arguments[index : index + 2]
    with Caller(notice) as caller:
        (room,) = _INT.unpack(caller.read(size, _INT.size))
        notice.check_waiting()
        try:
            os.pwrite(caller.memory, value[: max(room, 0)], buffer)
        except OverflowError:
            return errno.EFAULT
        os.pwrite(caller.memory, _INT.pack(len(value)), size)
    return 0


def _path_of(notice: Notice) -> str:
    return f"/proc/{notice.thread}/fd/{notice.integer(0)}"


def _flags_of(notice: Notice) -> int:
    return int(processes.facts(notice.thread, f"fdinfo/{notice.integer(0)}").get(b"flags", b"0"), 8)


def _kind_of(notice: Notice) -> int | None:
    protocol = os.getxattr(_path_of(notice), "system.sockprotoname")[:3]
    return {b"TCP": socket.SOCK_STREAM, b"UDP": socket.SOCK_DGRAM}.get(protocol)


def _has_namespace(notice: Notice) -> bool:
    """A worker can't leave its network namespace, so this stays true."""
    with contextlib.suppress(OSError):
        return not os.path.samefile(f"/proc/{notice.thread}/ns/net", "/proc/self/ns/net")
    return False


def _listens(notice: Notice, port: int) -> bool:
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/{notice.thread}/net/{table}") as lines:
            if any(row[1].endswith(f":{port:04X}") and row[3] == _LISTENING for row in map(str.split, lines)):
                return True
    return False


def _family(address: bytes) -> int:
    return int.from_bytes(address[:2], sys.byteorder)


def _unix_path(notice: Notice, address: bytes) -> str | None:
    if _family(address) != socket.AF_UNIX or not (path := address[2:].partition(b"\0")[0]):
        return None
    whole = os.path.join(f"/proc/{notice.thread}/cwd", os.fsdecode(path))
    folder, name = os.path.split(whole)
    return _real(whole) or os.path.join(_real(folder) or folder, name)


def _real(path: str) -> str | None:
    """The kernel follows only so many links, where `os.path.realpath` would follow all that a worker has laid."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as exits:
        exits.callback(os.close, fd := os.open(path, os.O_PATH))
        return os.readlink(f"/proc/self/fd/{fd}")
    return None


def _ip_and_port(address: bytes) -> tuple[IPv4Address | IPv6Address, int] | None:
    place = {socket.AF_INET.value: slice(4, 8), socket.AF_INET6.value: slice(8, 24)}.get(_family(address))
    if not place or len(address) < place.stop or not (port := int.from_bytes(address[2:4])):
        return None
    ip = ip_address(address[place])
    ip = ip.ipv4_mapped or ip if isinstance(ip, IPv6Address) else ip
    return type(ip)("127.0.0.1" if ip.version == 4 else "::1") if ip.is_unspecified else ip, port


def _own_address(family: int) -> bytes:
    loopback = b"\x7f\0\0\1" + bytes(8) if family == socket.AF_INET else bytes(19) + b"\1" + bytes(4)
    return struct.pack("=HH", family, 0) + loopback
