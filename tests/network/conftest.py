import socket

import pytest

from cellhost.sandbox.forked import why_unavailable


@pytest.fixture(scope="session", autouse=True)
def _needs_landlock():
    if reason := why_unavailable():
        pytest.skip(reason)


@pytest.fixture(autouse=True)
def looked_up(monkeypatch):
    """The host's resolver leads every name under .test to loopback, and knows no other. Gives what it was asked."""
    real, asked = socket.getaddrinfo, []

    def resolve(host, *arguments, **options):
        asked.append(host)
        if host.endswith((".test", ".internal")) or host in ("localhost", "127.0.0.1"):
            return real("127.0.0.1", *arguments, **options)
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return asked
