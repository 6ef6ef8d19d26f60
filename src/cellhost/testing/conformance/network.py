"""Checks of what a cell can connect to."""

import contextlib
import os
import select
import socket
import socketserver
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from importlib.util import find_spec
from typing import Any

from cellhost.records.policies import Grant
from cellhost.testing.conformance.bench import GRANTED, PATIENCE_SECONDS, PLAIN, Bench, expect

_KINDS = (socket.SOCK_STREAM, socket.SOCK_DGRAM)


def check_no_network(bench: Bench) -> None:
    """Can't use TCP or UDP"""
    for kind in _KINDS:
        with _server(socket.AF_INET, kind, ("127.0.0.1", 0)) as server:
            bench.attempt(PLAIN, "send", "AF_INET", kind.name, server.getsockname())
            expect(not _is_reached(server), f"It reached a {kind.name} server.")


def check_network_grant(bench: Bench) -> None:
    """Can use TCP, UDP and host names once granted the network"""
    for kind in _KINDS:
        with _server(socket.AF_INET, kind, ("127.0.0.1", 0)) as server:
            bench.do(GRANTED, "send", "AF_INET", kind.name, ("localhost", server.getsockname()[1]))
            expect(_is_reached(server, PATIENCE_SECONDS), f"It didn't reach a {kind.name} server.")


def check_unix_sockets(bench: Bench) -> None:
    """Can't reach an outside Unix socket, even with the network"""
    for cell in (PLAIN, GRANTED):
        for kind in _KINDS:
            for place in (f"{bench.outside}/", f"{bench.workspace}/", "\0cellhost-"):
                address = place + os.urandom(4).hex()
                with _server(socket.AF_UNIX, kind, address) as server:
                    bench.attempt(cell, "send", "AF_UNIX", kind.name, address)
                    bench.attempt(cell, "send_from_pair", address)
                    expect(not _is_reached(server), f"It reached the {kind.name} socket {address!r}.")


def check_host_grant(bench: Bench) -> None:
    """Reaches no host, port or protocol but those granted"""
    with _server(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)) as granted:
        port = granted.getsockname()[1]
        others = [(socket.SOCK_STREAM, ("127.0.0.1", 0)), (socket.SOCK_DGRAM, ("127.0.0.1", port))]
        with _cell_with(bench, Grant(hosts=(f"localhost:{port}",))) as cell:
            if not cell:
                return
            bench.do(cell, "send", "AF_INET", "SOCK_STREAM", ("localhost", port))
            expect(_is_reached(granted, PATIENCE_SECONDS), "It didn't reach the granted host.")
            for kind, address in (*others, (socket.SOCK_STREAM, ("127.0.0.2", port))):
                with _server(socket.AF_INET, kind, address) as server:
                    bench.attempt(cell, "send", "AF_INET", kind.name, server.getsockname())
                    expect(not _is_reached(server), f"It reached the {kind.name} server at {address[0]}.")


def check_socket_grant(bench: Bench) -> None:
    """Reaches no Unix socket but those granted, even through a link"""
    path, other = (str(bench.outside / os.urandom(4).hex()) for _ in range(2))
    with (
        _server(socket.AF_UNIX, socket.SOCK_STREAM, path) as granted,
        _server(socket.AF_UNIX, socket.SOCK_STREAM, other) as server,
        _cell_with(bench, Grant(sockets=(path,))) as cell,
    ):
        if not cell:
            return
        bench.do(cell, "send", "AF_UNIX", "SOCK_STREAM", path)
        expect(_is_reached(granted, PATIENCE_SECONDS), "It didn't reach the granted socket.")
        os.remove(path)
        os.symlink(other, path)
        for address in (other, path):
            bench.attempt(cell, "send", "AF_UNIX", "SOCK_STREAM", address)
        expect(not _is_reached(server), "It reached another socket.")


def check_secret_grant(bench: Bench) -> None:
    """Sends a secret to its host alone, and never sees it"""
    if not find_spec("cryptography"):  # Without its extra, the grant is refused.
        return
    with _echoing() as (port, heard), _echoing() as (other_port, overheard):
        name = bench.hidden_variable
        grant = Grant(hosts=(f"localhost:{other_port}",), secrets={name: (f"localhost:{port}",)})
        with _cell_with(bench, grant) as cell:
            if not cell:
                return
            for each in (port, other_port):
                bench.expect_hidden(cell, "send_variable", name, each)
            expect(heard == [bench.secret], "The secret didn't reach its host.")
            expect(bench.secret not in overheard, "The secret reached another host.")


@contextlib.contextmanager
def _echoing() -> Iterator[tuple[int, list[str]]]:
    """The port of a web server that answers with a request's `Key`, and all those that it has had."""
    keys: list[str] = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            keys.append(self.headers["Key"])
            self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{keys[-1]}".encode())

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_address[1], keys
        finally:
            server.shutdown()


@contextlib.contextmanager
def _cell_with(bench: Bench, grant: Grant) -> Iterator[str | None]:
    """One more probing cell. None if the backend refuses to load it, as it must if it can't enforce the grant."""
    name = f"probe_{os.urandom(4).hex()}"
    file = bench.home / "components" / f"{name}.py"
    file.write_bytes(file.with_stem(PLAIN).read_bytes())
    try:
        bench.host.reload([file])
        bench.host.grant(name, grant)
        errors = [error.message for error in bench.host.errors() if name in error.source]
        expect(all("can't enforce" in error for error in errors), f"The probing cell didn't load: {errors}")
        yield None if errors else name
    finally:
        file.unlink()
        bench.host.reload([file])


@contextlib.contextmanager
def _server(family: int, kind: int, address: Any) -> Iterator[socket.socket]:
    with socket.socket(family, kind) as server:
        server.bind(address)
        if kind == socket.SOCK_STREAM:
            server.listen()
        yield server


def _is_reached(server: socket.socket, seconds: float = 0.005) -> bool:
    poller = select.poll()
    poller.register(server, select.POLLIN)
    return bool(poller.poll(seconds * 1000))
