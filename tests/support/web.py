"""A loopback web site for the tests of the HTTP toolkit and the web cells."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Visit(BaseHTTPRequestHandler):
    """One request, as a route sees it."""

    def do_GET(self):
        parts = urlsplit(self.path)
        self.route, self.query = parts.path, dict(parse_qsl(parts.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.visits.append(self)
        answers = self.server.routes.get(self.route, [reply("no such page", 404)])
        with suppress(ConnectionError):
            (answers.pop(0) if len(answers) > 1 else answers[0])(self)

    do_POST = do_PUT = do_GET

    def log_message(self, *arguments):
        pass


def reply(body="", status=200, **headers):
    """An answer. A dict is sent as JSON, and `content_type` becomes Content-Type."""
    kind = "application/json" if isinstance(body, dict) else "text/html; charset=utf-8"
    body = json.dumps(body) if isinstance(body, dict) else body
    data = body.encode() if isinstance(body, str) else body

    def answer(visit):
        visit.send_response(status)
        for name, value in ({"content_type": kind, "content_length": len(data)} | headers).items():
            if value is not None:
                visit.send_header(name.replace("_", "-"), value)
        visit.end_headers()
        visit.wfile.write(data)

    return answer


def hang_up(visit):
    """An answer that closes the connection without a word."""


class Site(ThreadingHTTPServer):
    """Serves while its `with` block lasts, and remembers every request and connection."""

    request_queue_size = 64

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Visit)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.scheme = "https" if tls else "http"
        self.routes, self.visits, self.connections = {}, [], 0
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def url(self, route="/", host="127.0.0.1"):
        return f"{self.scheme}://{host}:{self.server_port}{route}"

    def serve(self, route, *answers, host="127.0.0.1"):
        """Give these answers in turn, the last one from then on. A string is an HTML page. Gives the URL."""
        self.routes[route] = [answer if callable(answer) else reply(answer) for answer in answers]
        return self.url(route, host)

    def drip(self, start):
        """An answer that sends `start`, then a byte now and then for ever."""

        def answer(visit):
            visit.wfile.write(start)
            while not self.closing.wait(0.02):
                visit.wfile.write(b"x")

        return answer


def to_loopback(host):
    """A resolver under which every name leads to the tests' own servers."""
    return ["127.0.0.1"]


def resolve_to_loopback(monkeypatch):
    """Put a fake resolver under the whole process, so that even a broken guard reaches only the tests' servers."""
    real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest, **options: real("127.0.0.1", *rest, **options))


def caller(home, tool, host=None, **config):
    """Open a host, or reload one, with these settings for a tool. Gives a function that calls the tool's commands."""
    home.settings(json.dumps({"cells": {tool: config}}))
    if host:
        host.reload()
    host = host or home.host()

    def call(command, session_id=None, cancellation=None, **arguments):
        return host.call(tool, {"command": command, **arguments}, session_id=session_id, cancellation=cancellation)

    call.host = host
    return call
