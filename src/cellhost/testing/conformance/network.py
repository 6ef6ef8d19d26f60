"""Checks of what a cell can connect to."""

import contextlib
import os
import select
import socket
from collections.abc import Iterator
from typing import Any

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
