"""A start trusts the descriptions of the last one only while nothing that they depend on has changed."""

import pytest

from support import cell_source, wait_until

DYNAMIC = """
def on_load(self):
    with open('loads', 'a') as log: log.write('.')
    setattr(self, '_cmd_' + {name}, lambda: 1)
"""


def commands(home):
    with home.host() as host:
        return [command.name for command in host.cells()["cell"].spec.commands]


def loads(home):
    return len((home.path / "workspace" / "loads").read_text())


def test_a_second_start_runs_no_cell(home):
    home.cell("cell", DYNAMIC.format(name="'a'"))
    assert (commands(home), commands(home), loads(home)) == (["a"], ["a"], 1)


def test_a_change_to_a_helper_or_the_settings_or_the_environment_is_noticed(home, monkeypatch):
    home.write("components/_util.py", "PART = 'a'")
    home.settings("cells: {cell: {part: 'x${PART}'}}")
    home.cell("cell", DYNAMIC.format(name="PART + self.config['part']"), "from ._util import PART")
    assert commands(home) == ["ax"]
    home.write("components/_util.py", "PART = 'b'")
    assert commands(home) == ["bx"]
    home.settings("cells: {cell: {part: 'y${PART}'}}")
    assert commands(home) == ["by"]
    monkeypatch.setenv("PART", "z")
    assert commands(home) == ["byz"]


def test_an_upgraded_dependency_is_noticed(home, venv):
    home.cell("cell", DYNAMIC.format(name="dependency.NAME"), "import dependency")
    # Of two lengths, since Python takes a file of the same size and second for the one in its .pyc.
    for version, name in [("1.0", "old"), ("2.0", "newer")]:
        venv.install("dependency", {"dependency.py": f"NAME = {name!r}"}, version=version)
        host = venv.host(home)
        assert host("host.reload() or host.cells()['cell'].spec.commands[0].name") == name


def test_a_worker_that_describes_itself_differently_corrects_the_registry(home):
    home.write("workspace/name", "a")
    home.cell("cell", DYNAMIC.format(name="open('name').read()") + "def _cmd_fixed(self): return 0")
    assert commands(home) == ["a", "fixed"]
    home.write("workspace/name", "b")

    with home.host() as host:
        assert host.call("cell", {"command": "fixed"}) == {"result": 0}
        assert (host.version, host.call("cell", {"command": "b"})) == (2, {"result": 1})
    assert commands(home) == ["b", "fixed"]


def test_a_command_that_only_a_fresh_worker_has_can_be_called(home):
    home.write("workspace/name", "a")
    home.cell("cell", DYNAMIC.format(name="open('name').read()") + "def _cmd_fixed(self): return 0")
    commands(home)
    home.write("workspace/name", "b")

    assert home.host().call("cell", {"command": "a"})["error_type"] == "unknown_command"


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b'"a"', b'"z"')]
)
def test_a_damaged_cache_is_rebuilt(home, damage):
    home.cell("cell", DYNAMIC.format(name="'a'"))
    commands(home)
    cache = home.path / ".cellhost" / "cache" / "descriptions"
    cache.write_bytes(damage(cache.read_bytes()))

    assert (commands(home), commands(home), loads(home)) == (["a"], ["a"], 2)


def test_a_start_doesnt_wait_again_for_a_cell_that_hung(home):
    home.settings("sandbox: {grants: {cell: {timeout: 2}}}")
    header = "import os, time\nwhile not os.path.exists('ready'): time.sleep(0.01)"
    home.write("components/cell.py", cell_source("cell", "def _cmd_go(self): return 1", header))
    home.host().close()

    host = home.host()
    assert "Still loading" in host.errors()[0].message
    home.write("workspace/ready", "")
    wait_until(lambda: host.call("cell") == {"result": 1})
