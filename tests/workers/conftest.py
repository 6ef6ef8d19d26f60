import pytest

from support.workers import Rig


@pytest.fixture(params=["auto", "process"])
def rig(request, home):
    return Rig(home, request.param)


@pytest.fixture
def forked(home):
    """For what the host does alike on every backend."""
    return Rig(home, "auto")
