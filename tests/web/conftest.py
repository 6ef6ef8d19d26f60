import pytest

from support.web import Site, resolve_to_loopback


@pytest.fixture
def site(monkeypatch):
    resolve_to_loopback(monkeypatch)
    with Site() as site:
        yield site
