"""The connection side of `toolkit.http`: where a request may go, and how it is cut short."""

import socket
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import httpx2

from cellhost.records.cancellation import Cancellation
from cellhost.system import deadlines
from cellhost.toolkit.addresses import Guard


class GuardedTransport(httpx2.HTTPTransport):
    """Connects to the very addresses that the guard checked, so a name can't change its answer in between."""

    def __init__(self, guard: Guard, **options: Any) -> None:
        # A pooled connection is known by its address, and another name mustn't inherit its certificate check.
        super().__init__(limits=httpx2.Limits(max_keepalive_connections=0), **options)
        self._guard = guard

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        host = request.url.raw_host.decode("ascii")
        try:
            *others, last = self._guard.resolve(host)
        except OSError as error:
            raise httpx2.ConnectError(f"the name was not found ({error})") from None
        for address in others:
            with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                return self._send_to(address, host, request)
        return self._send_to(last, host, request)

    def _send_to(self, address: str, host: str, request: httpx2.Request) -> httpx2.Response:
        pinned = httpx2.Request(
            request.method,
            request.url.copy_with(host=address),
            headers=request.headers,
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": host},
        )
        return super().handle_request(pinned)


class Cutoff:
    """Breaks a request's connection at its deadline or on cancellation, however slowly the server drips bytes.

    Give `trace` to the request as its extension of that name.
    """

    def __init__(self, seconds: float, cancellation: Cancellation) -> None:
        self.reached = False
        self.request_left = False
        """Whether the server may have had a whole request."""
        self._cancellation = cancellation
        self._seconds = seconds
        self._lock = threading.Lock()
        self._sockets: list[socket.socket] = []

    def __enter__(self) -> Self:
        self._deadline = deadlines.after(self._seconds, self._cut)
        self._cancellation.add_callback(self._cut)
        return self

    def __exit__(self, *exception: object) -> None:
        self._deadline.cancel()
        self._cancellation.remove_callback(self._cut)
        with self._lock:
            while self._sockets:
                self._sockets.pop().close()

    def check(self) -> None:
        if self.reached:
            raise httpx2.ReadTimeout("cut off")

    def trace(self, event: str, details: Mapping[str, Any]) -> None:
        if event.endswith("connect_tcp.started"):
            self.check()
        elif event.endswith("connect_tcp.complete"):
            with self._lock:  # A copy, since TLS takes the original's descriptor away.
                self._sockets.append(details["return_value"].get_extra_info("socket").dup())
            if self.reached:
                self._cut()
        elif event.endswith("send_request_headers.started") and details["request"].method != b"CONNECT":
            self.check()
            self.request_left = True

    def _cut(self) -> None:
        with self._lock:
            self.reached = True
            for connection in self._sockets:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
