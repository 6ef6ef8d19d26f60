"""Serves on loopback HTTP, to whoever has the home's token."""

import asyncio
import hmac
import socket
from types import FrameType

import uvicorn
from mcp.server import Server
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from cellhost.errors import CellhostError
from cellhost.mcp.access import LOOPBACK
from cellhost.records.policies import MEGABYTE, Limits

_SHUTDOWN_SECONDS = 1


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise CellhostError(f"Can't listen on port {port}: {error.strerror}. Choose another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # Or each answer waits 40 ms for an ACK.
    return listener


def serve_http(server: Server[None], listener: socket.socket, token: str, limits: Limits) -> None:
    """Given a loopback host, the SDK refuses any other Host or Origin header, and so any web page."""
    # Escapes can double the arguments' size, and the host's own refusal says more than a 413.
    app = server.streamable_http_app(host=LOOPBACK, max_request_body_size=int((2 * limits.arguments_mb + 1) * MEGABYTE))
    config = uvicorn.Config(
        _requiring(token, app),
        log_config=None,
        access_log=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    _RestingServer(config).run([listener])


class _RestingServer(uvicorn.Server):
    """uvicorn wakes ten times a second to see whether it should stop. This sleeps until it should."""

    _stop: "asyncio.Future[None] | None" = None

    async def main_loop(self) -> None:
        self._stop = asyncio.get_running_loop().create_future()
        if not self.should_exit:
            await asyncio.wait([self._stop])

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        if self._stop:
            self._stop.get_loop().call_soon_threadsafe(self._stop.cancel)


def _requiring(token: str, app: ASGIApp) -> ASGIApp:
    refusal = PlainTextResponse(
        "Send the header that `cellhost serve --http --print-config` shows.", 401, {"WWW-Authenticate": "Bearer"}
    )

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), token.encode()):
                return await refusal(scope, receive, send)
        await app(scope, receive, send)

    return guarded
