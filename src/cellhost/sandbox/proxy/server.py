"""Takes the connections that the broker has allowed, and carries each to its host."""

import asyncio
import errno
import os
import resource
import socket
import threading
from collections.abc import Coroutine
from contextlib import closing, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from cellhost.records.hosts import EVERY_HOST, LOCALHOST, allowed, rules_of, with_port
from cellhost.records.policies import Policy
from cellhost.system import addresses, forks, tunnels
from cellhost.worker.linux.messages import Connect, Connected

if TYPE_CHECKING:
    from cellhost.sandbox.proxy.authority import Authority

_MAX_MESSAGE = 4096
_MAX_CONNECTIONS = 256
"""For one worker."""
_LINGER_SECONDS = 5
"""How long what a worker has sent may take to leave once it has ended."""
_LOCAL_DOMAINS = (".localhost", ".local", ".internal", ".lan", ".home.arpa")
_decode_connect = msgspec.json.Decoder(Connect).decode


class Proxy:
    """One thread, for all workers. It listens on no address, so nothing but the broker can reach it."""

    def __init__(self) -> None:
        self.loop = asyncio.SelectorEventLoop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="cellhost-proxy", daemon=True)
        self._thread.start()

    @cached_property
    def authority(self) -> "Authority":
        """Take it before making a link with hidden keys, so that both threads have the same."""
        from cellhost.sandbox.proxy.authority import Authority

        return Authority()

    def link(self, policy: Policy) -> socket.socket:
        """The broker's end of a new link for one worker. The proxy serves it until that is closed."""
        with forks.postponed:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            forks.withhold(ours.fileno(), theirs.fileno())
        self.loop.call_soon_threadsafe(_Link(self, ours, policy).start)
        return theirs

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := self.loop.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def is_full(self) -> bool:
        """Workers may take half of the host's descriptors, at two for a connection."""
        return len(self._tasks) > resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4

    def _run(self) -> None:
        with closing(self.loop):
            self.loop.run_until_complete(self._serve())

    async def _serve(self) -> None:
        await self._closing.wait()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


class _PrivateAddressError(Exception):
    """A public name has led to this address."""


class _Link:
    def __init__(self, proxy: Proxy, broker: socket.socket, policy: Policy) -> None:
        self._proxy = proxy
        self._broker = broker
        self._rules = rules_of(policy.hosts)
        self._keys = [(key, rules_of(key.hosts)) for key in policy.hidden_keys]
        self._connections: set[asyncio.Task[None]] = set()
        self._ended = asyncio.Event()

    def start(self) -> None:
        self._proxy.spawn(self._serve())

    async def _serve(self) -> None:
        with self._broker:
            self._broker.setblocking(False)
            self._proxy.loop.add_reader(self._broker, self._accept)
            try:
                await self._ended.wait()
            finally:
                self._proxy.loop.remove_reader(self._broker)
        if self._connections:
            for lingering in (await asyncio.wait(self._connections, timeout=_LINGER_SECONDS))[1]:
                lingering.cancel()

    def _accept(self) -> None:
        message, fds = b"", list[int]()
        with suppress(ConnectionError), forks.postponed:
            message, fds, _, _ = socket.recv_fds(self._broker, _MAX_MESSAGE, 1)
            for fd in fds:
                os.set_inheritable(fd, False)
            forks.withhold(*fds)
        if not message:
            return self._ended.set()
        request = _decode_connect(message)
        if not fds:
            return self._tell(Connected(request.number, errno.EMFILE))
        client = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fds[0])
        if len(self._connections) >= _MAX_CONNECTIONS or self._proxy.is_full():
            with client:
                return self._tell(Connected(request.number, errno.EMFILE))
        self._connections.add(task := self._proxy.spawn(self._carry(client, request)))
        task.add_done_callback(self._connections.discard)

    async def _carry(self, client: socket.socket, request: Connect) -> None:
        """The broker must know the outcome before the client wakes, which it does as the filler goes."""
        with client:
            try:
                far = await tunnels.connect(await self._addresses(request), request.port)
            except _PrivateAddressError as error:
                return self._tell(Connected(request.number, errno.EACCES, with_port(str(error), request.port)))
            except OSError as error:
                return self._tell(Connected(request.number, _error_number(error)))
            self._tell(Connected(request.number, 0))
            with far, suppress(OSError):
                client.setblocking(False)
                if request.filler:
                    client.recv(request.filler)
                await self._pass_on(client, far, request)

    async def _pass_on(self, client: socket.socket, server: socket.socket, request: Connect) -> None:
        hosts = tuple(dict.fromkeys((request.host, *LOCALHOST * (request.host in LOCALHOST))))
        if keys := [key for key, rules in self._keys if any(allowed(rules, host, request.port) for host in hosts)]:
            from cellhost.sandbox.proxy import keyed

            return await keyed.carry(client, server, hosts, request.port, keys, self._proxy.authority)
        async with (
            tunnels.held(await asyncio.open_connection(sock=server)) as far,
            tunnels.held(await asyncio.open_connection(sock=client)) as near,
        ):
            await tunnels.relay(near, far)

    async def _addresses(self, request: Connect) -> list[str]:
        """Resolved once, so that the name can't change its answer after the check."""
        host, port, rules = request.host, request.port, self._rules
        found = await asyncio.to_thread(addresses.resolve, host)
        if EVERY_HOST in rules and request.is_guarded:  # The user has named no private place, so the guard holds.
            rules = []
        elif EVERY_HOST in rules or "." not in host or host.endswith(_LOCAL_DOMAINS):
            return found
        if fit := [address for address in found if addresses.is_public(address) or allowed(rules, address, port)]:
            return fit
        raise _PrivateAddressError(found[0].partition("%")[0])

    def _tell(self, outcome: Connected) -> None:
        with suppress(OSError):
            self._broker.send(msgspec.json.encode(outcome))


def _error_number(error: OSError) -> int:
    if isinstance(error, TimeoutError):
        return errno.ETIMEDOUT
    return error.errno if error.errno and not isinstance(error, socket.gaierror) else errno.EHOSTUNREACH
