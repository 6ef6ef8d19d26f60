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


@pytest.fixture(scope="module")
def spare_host(lasting_caller):
    return lasting_caller("web_fetch").host


@pytest.fixture
def configured(spare_host):
    """Like `caller`, without the cost of a host. A change of settings gives the next test a new cell."""
    home = Home(spare_host.home, exits=None)
    yield lambda tool, **config: caller(home, tool, spare_host, **config)
    home.settings("")
    spare_host.reload()
