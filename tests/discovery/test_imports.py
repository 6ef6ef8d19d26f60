"""An import gives a cell Python source and nothing else, and nothing of a source that has rights."""

import pytest

from support import cell_source
from support.built_ins import only_built_ins

_built_ins = only_built_ins()
SPY = """
def _cmd_read(self, path: str): return open(path).read()
def _cmd_use(self):
    from components import crm
    return crm.WORD
"""


@pytest.fixture
def crm(home):
    home.write("components/crm/__init__.py", cell_source("crm", "def _cmd_go(self): ...", "WORD = 'inner'"))
    home.cell("spy", SPY, "if 0: import _kit")
    return home.path / "components" / "crm"


def test_an_import_opens_no_folder(home, crm):
    home.write("components/_kit/__init__.py", "")
    files = [home.write(f"components/{name}", "x") for name in ("crm/.env", "crm/keys.json", "_kit/data.txt")]
    host = home.host()

    assert host.call("spy", {"command": "use"}) == {"result": "inner"}
    assert [host.call("spy", {"path": str(file)})["error_type"] for file in files] == ["denied"] * 3
    home.settings("sandbox: {grants: {spy: {read: [components/_kit]}}}")
    host.reload()
    assert host.call("spy", {"path": str(files[2])}) == {"result": "x"}


@pytest.mark.parametrize(
    "rights", ["cells: {crm: {a: 1}}", "sandbox: {grants: {crm: {network: true}}}", "sandbox: {whitelist: [crm]}"]
)
def test_nothing_of_a_source_with_rights_comes_through_an_import(home, crm, rights):
    host = home.host()
    home.settings(rights)
    host.reload([])

    assert "no confined cell may import it" in host.call("spy", {"command": "use"})["error"]
    assert host.call("spy", {"path": str(crm / "__init__.py")})["error_type"] == "denied"
    assert b"inner" not in b"".join(host.cells()["spy"].source.files.values())
    home.settings("sandbox: {grants: {}}")
    host.reload([])
    assert host.call("spy", {"command": "use"}) == {"result": "inner"}


def test_a_cell_in_the_host_may_import_one_with_rights(home, crm):
    home.settings("sandbox: {whitelist: [crm, spy]}")
    assert home.host().call("spy", {"command": "use"}) == {"result": "inner"}
