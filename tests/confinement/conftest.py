from contextlib import ExitStack

import pytest

from cellhost.sandbox.forked import has_namespaces, why_unavailable
from support import Home
from support.confine import RUNNER


@pytest.fixture(scope="session", autouse=True)
def _needs_landlock():
    if reason := why_unavailable():
        pytest.skip(reason)


@pytest.fixture(scope="session")
def namespaces():
    if not has_namespaces():
        pytest.skip("this kernel gives us no namespaces")


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """One host for a whole file, with the cell `runner`."""
    with ExitStack() as exits:
        home = Home(tmp_path_factory.mktemp("home"), exits)
        home.cell("runner", RUNNER)
        yield home.host()
