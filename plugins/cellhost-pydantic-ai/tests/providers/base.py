import base64
import hashlib
import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@dataclass
class Say:
    """A reply. Each counts 100 tokens in, 60 of them cached, and 20 out, 7 of them thinking."""

    text: str = ""
    calls: list = field(default_factory=list)
    """Pairs of a name and its arguments."""
    thinking: str = ""
    stop: str = ""
    """In the provider's word."""
    pause: threading.Event | None = None
    """A stream waits for it after the first piece of text."""
    cut: bool = False
    """Whether a stream ends before its closing events."""


@dataclass
class Fail:
    status: int
    message: str
    in_stream: bool = False


class Provider(ThreadingHTTPServer):
    """A subclass gives `problems`, `whole`, `events` and `error`, and reads the latest request's `results`,
    `media`, `tool_names` and number of `signed_replies`.
    """

    stream_type = "text/event-stream"
    overflow = ""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests, self.refused = deque(), [], []
        self.ports, self.closed_ports = [], []
        """The client's port for each request, which tells connections apart, and those that have hung up."""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, *lines):
        self.script.extend(Say(line) if isinstance(line, str) else line for line in lines)

    def signature(self, model, thought):
        return base64.b64encode(hashlib.sha256(f"{self.url} {model} {thought}".encode()).digest()).decode()

    def answer(self, request):
        self.requests.append(request)
        if found := list(self.problems(request)):
            self.refused += found
            return Fail(400, " ".join(found))
        line = self.script.popleft() if self.script else Fail(400, "The script has ended.")
        return line() if callable(line) else line

    def frame(self, event):
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()


def pieces(text):
    return [text[start : start + 6] for start in range(0, len(text), 6)]


def paced(events, say):
    """The events that carry text, with the reply's pause after the first."""
    for number, event in enumerate(events):
        yield event
        if say.pause and not number:
            say.pause.wait(60)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()
        self.server.closed_ports.append(self.client_address[1])

    def log_message(self, *_):
        pass

    def do_POST(self):
        provider = self.server
        provider.ports.append(self.client_address[1])
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request |= provider.from_path(unquote(self.path.partition("?")[0]))
        line = provider.answer(request)
        if isinstance(line, Fail) and not (line.in_stream and request.get("stream")):
            self._send(line.status, *provider.error(line))
        elif not request.get("stream"):
            self._send(200, provider.whole(line, request["model"]), {})
        else:
            self._begin(200, {"Content-Type": provider.stream_type, "Transfer-Encoding": "chunked"})
            failed = isinstance(line, Fail)
            for event in [provider.error(line)[0]] if failed else provider.events(line, request["model"]):
                data = provider.frame(event)
                self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
            self.wfile.write(b"0\r\n\r\n")

    def _send(self, status, body, headers):
        data = json.dumps(body).encode()
        self._begin(status, {"Content-Type": "application/json", "Content-Length": len(data), **headers})
        self.wfile.write(data)

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
