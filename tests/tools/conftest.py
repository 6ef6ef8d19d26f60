import pytest

from support.built_ins import only_built_ins

_built_ins = only_built_ins("component_builder.py")


@pytest.fixture
def file(home):
    host = home.host()
    return lambda command, **arguments: host.call("file", {"command": command, **arguments})
