"""Serves on loopback HTTP, to whoever has the home's token."""

import hmac
import socket

import uvicorn
from mcp.server import Server
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from cellhost.errors import CellhostError
from cellhost.mcp.access import LOOPBACK
from cellhost.mcp.lines import largest_message
from cellhost.mcp.reclaiming import Reclaimer
from cellhost.records.policies import Limits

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
    app = server.streamable_http_app(host=LOOPBACK, max_request_body_size=largest_message(limits.arguments_mb))
    reclaimer = Reclaimer()
    server.middleware.append(reclaimer.middleware)
    config = uvicorn.Config(
        _requiring(token, reclaimer.around(app)),
        log_config=None,
        access_log=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    uvicorn.Server(config).run([listener])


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
