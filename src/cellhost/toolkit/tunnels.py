"""For a proxy of a cell's own: connections that a guard has checked, and passing bytes between two."""

import asyncio

from cellhost.system import tunnels
from cellhost.toolkit.addresses import Guard

relay = tunnels.relay


async def connect(guard: Guard, host: str, port: int) -> tunnels.Connection:
    """Raises `AddressRefused` if the host is off limits, and `OSError` if it can't be reached."""
    addresses = await asyncio.to_thread(guard.resolve, host)
    return await asyncio.open_connection(sock=await tunnels.connect(addresses, port))
