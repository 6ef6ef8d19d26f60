"""What the four loopback chat services share: routing, a record of what happened, and faults on demand."""

import json
import re
import threading
from collections import defaultdict, deque
from dataclasses import dataclass, field
from email.parser import HeaderParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

GIF = b"GIF89a" + bytes(58)
PNG = b"\x89PNG\r\n\x1a\n"


def png(width=10, height=10, size=64):
    """The start of a PNG file, which is as far as the services here look."""
    return (PNG + b"\0\0\0\rIHDR" + width.to_bytes(4) + height.to_bytes(4)).ljust(size, b"\0")


def png_sides(data):
    return (int.from_bytes(data[16:20]), int.from_bytes(data[20:24])) if data.startswith(PNG) else None


@dataclass
class Request:
    route: str
    query: dict
    headers: object
    body: bytes

    @property
    def json(self):
        assert self.headers.get_content_type() == "application/json"
        return json.loads(self.body)

    @property
    def form(self):
        """The fields of any kind of body. A file's value is its name and its bytes."""
        match self.headers.get_content_type():
            case "application/json":
                return self.json
            case "multipart/form-data":
                parts = (b"\r\n" + self.body).split(b"\r\n--" + self.headers.get_boundary().encode())
                return dict(map(_field, parts[1:-1]))
        return self.query | dict(parse_qsl(self.body.decode()))


def _field(part):
    head, _, value = part.removeprefix(b"\r\n").partition(b"\r\n\r\n")
    headers = HeaderParser().parsestr(head.decode())
    filename = headers.get_filename()
    name = headers.get_param("name", header="content-disposition")
    return name, value.decode() if filename is None else (filename, value)


@dataclass
class Reply(Exception):
    """Returned or raised by a route. A body that isn't bytes is sent as JSON."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Delivery:
    """A message that reached a chat."""

    to: str
    kind: str
    name: str | None
    data: bytes
    caption: str = ""
    topic: str | None = None


BAD_GATEWAY = Reply(b"<html><body><h1>502 Bad Gateway</h1></body></html>", 502, {"Content-Type": "text/html"})
LOGIN_PAGE = Reply(b"<html><body>Sign in to this network</body></html>", 200, {"Content-Type": "text/html"})
TOO_LARGE = Reply(b"<html><body><h1>413 Request Entity Too Large</h1></body></html>", 413)


def hang_up(serve):
    """A fault: the connection closes, and the request is never acted on."""


def lose_reply(serve):
    """A fault: the request is acted on, and the connection closes before the reply."""
    serve()


def fail_after_acting(serve):
    """A fault: the request is acted on, and a proxy answers in its place."""
    serve()
    return BAD_GATEWAY


def cut_short(serve):
    """A fault: the connection closes halfway through the body."""
    reply = serve()
    return Reply(reply.body[: len(reply.body) // 2], headers={"Content-Length": len(reply.body)})


class Service:
    """A server on loopback. `ROUTES` gives the pattern of "METHOD /path" for each method that serves one."""

    ROUTES = {}

    def __init__(self):
        self.requests = []
        self.delivered = []
        self.mistakes = []
        """The client's breaches of the protocol for which the service documents no reply."""
        self._faults = defaultdict(deque)
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.service = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        assert not self.mistakes

    def fail(self, route, *faults):
        """Meet the route's next requests with these replies or faults, one each."""
        assert route in self.ROUTES
        self._faults[route].extend(faults)

    def seen(self, route):
        assert route in self.ROUTES
        return [request for request in self.requests if request.route == route]

    def answer(self, method, target, headers, body):
        address = urlsplit(target)
        for route, pattern in self.ROUTES.items():
            if match := re.fullmatch(pattern, f"{method} {address.path}"):
                request = Request(route, dict(parse_qsl(address.query)), headers, body)
                return self._answer(request, [unquote(group) for group in match.groups()])
        self.mistakes.append(f"no route for {method} {target}")
        return Reply(b"404 page not found", 404)

    def _answer(self, request, groups):
        def serve():
            try:
                with self._lock:
                    reply = getattr(self, request.route)(request, *groups)
            except Reply as refusal:
                return refusal
            except Exception as mistake:
                self.mistakes.append(f"{request.route}: {mistake!r}")
                return Reply(b"400 Bad Request", 400)
            return reply if isinstance(reply, Reply) else Reply(reply)

        with self._lock:
            self.requests.append(request)
            faults = self._faults[request.route]
            fault = faults.popleft() if faults else None
        if fault is None:
            return serve()
        return fault if isinstance(fault, Reply) else fault(serve)


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "Transfer-Encoding" in self.headers:
            self.server.service.mistakes.append(f"{self.path} came without a Content-Length")
        reply = self.server.service.answer(self.command, self.path, self.headers, body)
        if reply is None:
            return
        is_json = not isinstance(reply.body, bytes)
        data = json.dumps(reply.body).encode() if is_json else reply.body
        kind = "application/json" if is_json else "application/octet-stream"
        try:
            self.send_response(reply.status)
            for name, value in ({"Content-Type": kind, "Content-Length": len(data)} | reply.headers).items():
                if value is not None:
                    self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)
        except ConnectionError:
            pass  # The client has given up, as it does on a file that is too large.

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass
