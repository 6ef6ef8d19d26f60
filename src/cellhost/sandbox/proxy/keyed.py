"""Carries HTTP/1.1 between a worker and a host of its secrets, with the keys on the host's side alone."""

import asyncio
import re
import socket
import zlib
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import Any

import h11

from cellhost.records.policies import HiddenKey
from cellhost.sandbox.proxy.authority import Authority
from cellhost.sandbox.proxy.swapping import Swapper
from cellhost.system import tunnels

_TLS_HANDSHAKE = b"\x16"
_MAX_WHOLE_BYTES = 1 << 18
"""A body that says it is no longer than this is read whole, and keeps a Content-Length."""
_MAX_HEAD_BYTES = 1 << 17
_FORM = b"application/x-www-form-urlencoded"
_HOST_HEADER = re.compile(r"(?:\[([0-9a-f]*:[0-9a-f:.]*)\]|([^:]*?)\.?)(?::[0-9]*)?")
_HTTPS_PORT = 443
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS

Headers = list[tuple[bytes, bytes]]


class _RefusedError(Exception):
    """Has a status and a message for the worker, which never holds a key."""


async def carry(
    client: socket.socket,
    server: socket.socket,
    hosts: tuple[str, ...],
    port: int,
    keys: list[HiddenKey],
    authority: Authority,
) -> None:
    """`hosts` are the names of the one host that `server` leads to. It is verified by the first."""
    async with tunnels.held(await _accept(client, hosts, authority)) as connection:
        near = _Side(connection, h11.SERVER)
        has_tls = bool(near.writer.get_extra_info("ssl_object"))
        if port == _HTTPS_PORT and not has_tls:  # The key would cross the network in the clear, to whoever answers.
            return await near.refuse_next(403, f"port {port} of {hosts[0]} takes only HTTPS.")
        # Not `start_tls` on an open stream, where bytes from before the handshake would pass for the server's.
        tls: dict[str, Any] = {"ssl": authority.client_context, "server_hostname": hosts[0]}
        try:
            far = await asyncio.open_connection(sock=server, **tls if has_tls else {})
        except OSError as error:
            return await near.refuse_next(502, f"{hosts[0]} couldn't be verified: {error}")
        async with tunnels.held(far):
            await _Exchange(near, _Side(far, h11.CLIENT), hosts, Swapper(keys)).run()
            near.writer.close()  # The worker needn't wait for the server's goodbye.


async def _accept(client: socket.socket, hosts: tuple[str, ...], authority: Authority) -> tunnels.Connection:
    """The worker's side, under TLS if that is how it begins."""
    loop, spoken = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(client.fileno(), spoken.set)
    try:
        await spoken.wait()
    finally:
        loop.remove_reader(client.fileno())
    context = authority.server_context(hosts) if client.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE else None
    reader = asyncio.StreamReader()
    transport, protocol = await loop.connect_accepted_socket(
        lambda: asyncio.StreamReaderProtocol(reader), client, ssl=context
    )
    return reader, asyncio.StreamWriter(transport, protocol, reader, loop)


class _Side:
    def __init__(self, connection: tunnels.Connection, role: Any) -> None:
        self.reader, self.writer = self.connection = connection
        self.http = h11.Connection(role, _MAX_HEAD_BYTES)

    async def receive(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(tunnels.CHUNK_BYTES))
        return event

    async def body(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self.receive(), h11.Data):
            yield bytes(event.data)

    async def send(self, *events: Any) -> None:
        self.writer.write(b"".join(self.http.send(event) or b"" for event in events))
        await self.writer.drain()

    async def refuse_next(self, status: int, reason: str) -> None:
        with suppress(h11.ProtocolError):
            await self.receive()
        await self.refuse(status, reason)

    async def refuse(self, status: int, reason: str) -> None:
        text = f"cellhost's proxy: {reason}\n".encode()
        headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(text))), ("Connection", "close")]
        if self.http.their_state is not h11.IDLE:  # Or it would pass for the answer to the next request.
            with suppress(h11.ProtocolError):  # The response has begun, and ends short.
                response = h11.Response(status_code=status, headers=headers)
                await self.send(response, h11.Data(text), h11.EndOfMessage())


class _Exchange:
    def __init__(self, near: _Side, far: _Side, hosts: tuple[str, ...], swapper: Swapper) -> None:
        self._near, self._far = near, far
        self._hosts = hosts
        self._swapper = swapper
        self._answered = asyncio.Event()
        self._method = b""

    async def run(self) -> None:
        try:
            await self._carry()
        except _RefusedError as error:
            await self._near.refuse(*error.args)
        except (h11.ProtocolError, zlib.error, ValueError):  # Their words may quote a key.
            await self._near.refuse(502, "the server hung up, or a message wasn't valid HTTP/1.1.")
        if self._near.http.our_state is h11.SWITCHED_PROTOCOL:
            self._far.writer.write(self._near.http.trailing_data[0])
            self._near.writer.write(self._far.http.trailing_data[0])
            await tunnels.relay(self._near.connection, self._far.connection)

    async def _carry(self) -> None:
        """The two run side by side, since a server may answer early, or hang up on an idle connection."""
        tasks = [asyncio.create_task(work) for work in (self._requests(), self._responses())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _requests(self) -> None:
        while isinstance(request := await self._near.receive(), h11.Request):
            await self._pass_request(request)
            await self._answered.wait()
            self._answered.clear()

    async def _pass_request(self, request: h11.Request) -> None:
        near, far, swapper, known = self._near, self._far, self._swapper, dict(request.headers)
        # A server that many sites share goes by these, and would hand the key to another.
        if _host_in(known.get(b"host", b"")) not in self._hosts or not request.target.startswith(b"/"):
            raise _RefusedError(403, f"a request on this connection must be for {self._hosts[0]}.")
        self._method = request.method
        dropped = [b"accept-encoding", b"te", b"host", b"upgrade"]
        if b"transfer-encoding" in known:  # With both, the server might find a second request in the body.
            dropped.append(b"content-length")
        headers = [(name, swapper.header(value)) for name, value in _without(request, dropped)]
        headers = [(b"Host", known[b"host"]), *headers, (b"Accept-Encoding", b"identity")]
        if known.get(b"upgrade", b"").lower() == b"websocket":  # Offered h2c too, a server would answer unmasked.
            headers.append((b"Upgrade", b"websocket"))
        head: dict[str, Any] = {"method": request.method, "target": swapper.target(request.target)}
        kind = known.get(b"content-type", b"").lower().partition(b";")[0].strip()
        if (kind == _FORM or kind.endswith((b"/json", b"+json"))) and _is_short(known) and b"expect" not in known:
            swap = swapper.form_body if kind == _FORM else swapper.json_body
            body = swap(b"".join([part async for part in near.body()]))
            whole = h11.Request(**head, headers=_with_length(headers, len(body)))
            return await far.send(whole, h11.Data(body), h11.EndOfMessage())
        await far.send(h11.Request(**head, headers=headers))
        async for part in near.body():
            await far.send(h11.Data(part))
        await far.send(h11.EndOfMessage())

    async def _responses(self) -> None:
        near, far = self._near.http, self._far.http
        while isinstance(response := await self._far.receive(), h11.InformationalResponse | h11.Response):
            await self._pass_response(response)
            if isinstance(response, h11.Response):
                if {near.our_state, near.their_state, far.our_state, far.their_state} != {h11.DONE}:
                    return
                near.start_next_cycle()
                far.start_next_cycle()
                self._answered.set()

    async def _pass_response(self, response: h11.InformationalResponse | h11.Response) -> None:
        near, far, swapper, known = self._near, self._far, self._swapper, dict(response.headers)
        headers = [(swapper.mask(name), swapper.mask(value)) for name, value in response.headers.raw_items()]
        head: dict[str, Any] = {"status_code": response.status_code, "reason": swapper.mask(response.reason)}
        if isinstance(response, h11.InformationalResponse):
            return await near.send(h11.InformationalResponse(**head, headers=headers))
        if self._method == b"HEAD" or response.status_code in (204, 304):
            await far.receive()
            return await near.send(h11.Response(**head, headers=headers), h11.EndOfMessage())
        parts = far.body()
        if codings := [value.lower() for name, value in response.headers if name == b"content-encoding"]:
            parts = _decoded(parts, codings)
            headers = [(name, value) for name, value in headers if name.lower() != b"content-encoding"]
        elif _is_short(known):
            body = swapper.mask(b"".join([part async for part in parts]))
            whole = h11.Response(**head, headers=_with_length(headers, len(body)))
            return await near.send(whole, h11.Data(body), h11.EndOfMessage())
        await near.send(h11.Response(**head, headers=_with_length(headers, None)))
        async for part in parts:
            if masked := swapper.mask_part(part):
                await near.send(h11.Data(masked))
        await near.send(*map(h11.Data, filter(None, [swapper.rest()])), h11.EndOfMessage())


def _decoded(parts: AsyncIterator[bytes], codings: list[bytes]) -> AsyncIterator[bytes]:
    """A server may compress though it was asked not to."""
    if codings not in ([b"identity"], [b"gzip"], [b"deflate"]):
        raise _RefusedError(502, "the response has an encoding in which a key couldn't be masked.")
    return parts if codings == [b"identity"] else _inflated(parts)


async def _inflated(parts: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater, is_whole = zlib.decompressobj(_GZIP_OR_ZLIB), True
    async for part in parts:
        while (plain := inflater.decompress(part, tunnels.CHUNK_BYTES)) or part:
            yield plain
            part, is_whole = inflater.unconsumed_tail, inflater.eof
            if is_whole:  # gzip may have several members.
                part, inflater = inflater.unused_data, zlib.decompressobj(_GZIP_OR_ZLIB)
    if not is_whole:
        raise zlib.error("it ends short")


def _host_in(header: bytes) -> str:
    found = _HOST_HEADER.fullmatch(header.decode("latin-1").lower())
    return found[1] or found[2] if found else ""


def _is_short(known: dict[bytes, bytes]) -> bool:
    return b"transfer-encoding" not in known and 0 <= int(known.get(b"content-length", -1)) <= _MAX_WHOLE_BYTES


def _without(request: h11.Request, names: list[bytes]) -> Iterable[tuple[bytes, bytes]]:
    return (header for header in request.headers.raw_items() if header[0].lower() not in names)


def _with_length(headers: Headers, length: int | None) -> Headers:
    """With no length, h11 sends the body in chunks."""
    others = [header for header in headers if header[0].lower() != b"content-length"]
    return others if length is None else [*others, (b"Content-Length", b"%d" % length)]
