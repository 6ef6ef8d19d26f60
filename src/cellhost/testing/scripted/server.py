"""An HTTP server on loopback that answers with JSON or with server-sent events."""

import json
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from cellhost.testing.scripted.script import Json, Refusal


@dataclass(frozen=True)
class EventStream:
    events: Iterable[str]
    """The lines of each event."""


Answer = Json | EventStream | Refusal


class Server(ThreadingHTTPServer):
    """Serves at once. `answer` takes a request's path and its body, which is None for a GET."""

    request_queue_size = 256

    def __init__(self, answer: Callable[[str, Json | None], Answer]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # A cancelled run hangs up.
            super().handle()

    def log_message(self, *_: Any) -> None:
        pass

    def do_GET(self) -> None:
        self._answer(None)

    def do_POST(self) -> None:
        self._answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def _answer(self, request: Json | None) -> None:
        try:
            answer = self.server.answer(self.path.partition("?")[0], request)
        except Exception as error:  # As a 400 it reaches the test at once, with no retries.
            answer = Refusal(400, f"The script raised {error!r}")
        if isinstance(answer, Refusal):
            self._send(answer.status, {"error": {"message": answer.message, "code": answer.code}}, answer.headers)
        elif isinstance(answer, EventStream):
            self._stream(answer.events)
        else:
            self._send(200, answer, {})

    def _begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, status: int, body: Json, headers: Mapping[str, str]) -> None:
        data = json.dumps(body).encode()
        self._begin(status, {"Content-Type": "application/json", "Content-Length": str(len(data)), **headers})
        self.wfile.write(data)

    def _stream(self, events: Iterable[str]) -> None:
        self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events:
            data = f"{event}\n\n".encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")
