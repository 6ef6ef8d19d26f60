from contextlib import ExitStack

import pytest

from support import Home
from support.web import Site, caller, resolve_to_loopback


@pytest.fixture
def site(monkeypatch):
    resolve_to_loopback(monkeypatch)
    with Site() as site:
        yield site


@pytest.fixture(scope="module")
def lasting_caller(tmp_path_factory):
    """Like `caller`, for a host that serves a whole module."""
    with ExitStack() as exits:
        resolve_to_loopback(exits.enter_context(pytest.MonkeyPatch.context()))
        yield lambda tool, **config: caller(Home(tmp_path_factory.mktemp("home"), exits), tool, **config)
