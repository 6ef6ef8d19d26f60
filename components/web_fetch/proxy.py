"""A SOCKS5 proxy on loopback that puts each of the browser's connections through the address guard.

Intercepting requests in the browser would miss redirects, WebSockets and workers, and would check a name that the
browser then resolves again.
"""

import asyncio
from contextlib import closing, suppress
from ipaddress import ip_address

from cachetools import LRUCache

from cellhost import CallError
from cellhost.toolkit.addresses import AddressRefused, Guard
from cellhost.toolkit.http import NotSent
from cellhost.toolkit.tunnels import connect, relay

_NO_AUTHENTICATION = b"\x05\x00"
_CONNECT = b"\x05\x01\x00"
_GRANTED = b"\x05\x00\x00\x01" + bytes(6)
_DENIED = b"\x05\x02\x00\x01" + bytes(6)
_ADDRESS_BYTES = {1: 4, 4: 16}
_HANDSHAKE_SECONDS = 10


class GuardProxy:
    def __init__(self, guard: Guard) -> None:
        self.failures: LRUCache[str, CallError] = LRUCache(256)
        """Why the last connection to a host failed. The browser learns only that it did."""
        self._guard = guard
        self._tunnels: set[asyncio.Task[None]] = set()

    async def start(self) -> list[str]:
        """Listen, and give the flags that leave Chromium no other way out."""
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return [
            f"--proxy-server=socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}",
            "--proxy-bypass-list=<-loopback>",  # Or it would go straight to loopback and link-local addresses.
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--webrtc-ip-handling-policy=disable_non_proxied_udp",
            "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",  # The same, for the headless shell.
        ]

    async def stop(self) -> None:
        self._server.close()
        for tunnel in self._tunnels:
            tunnel.cancel()
        await asyncio.gather(*self._tunnels, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tunnel = asyncio.create_task(self._serve(reader, writer))
        self._tunnels.add(tunnel)
        tunnel.add_done_callback(self._tunnels.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError):
            host, port = await asyncio.wait_for(_handshake(reader, writer), _HANDSHAKE_SECONDS)
            try:
                far_reader, far_writer = await self._connect(host, port)
            except (AddressRefused, NotSent) as error:
                self.failures[host] = error
                return writer.write(_DENIED)
            self.failures.pop(host, None)
            with closing(far_writer):
                writer.write(_GRANTED)
                await relay((reader, writer), (far_reader, far_writer))

    async def _connect(self, host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        try:
            return await connect(self._guard, host, port)
        except OSError as error:
            raise NotSent(f"{host} could not be reached: {str(error) or 'it timed out'}.") from None


async def _handshake(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> tuple[str, int]:
    """Read where the client wants to go (RFC 1928)."""
    _, methods = await reader.readexactly(2)
    await reader.readexactly(methods)
    writer.write(_NO_AUTHENTICATION)
    if await reader.readexactly(3) != _CONNECT:
        raise ValueError("only CONNECT is served")
    [kind] = await reader.readexactly(1)
    if kind in _ADDRESS_BYTES:
        host = str(ip_address(await reader.readexactly(_ADDRESS_BYTES[kind])))
    else:
        [length] = await reader.readexactly(1)
        host = (await reader.readexactly(length)).decode("ascii").strip("[]")
    return host, int.from_bytes(await reader.readexactly(2))
