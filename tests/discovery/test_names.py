"""A tool's name stays with its source, and the restrictions on it hold."""

import shutil

import pytest

from support import cell_source
from support.built_ins import only_built_ins

_built_ins = only_built_ins()
PAY = "cell_name = 'pay'\n{mark}\ndef _cmd_go(self): return 'real'"
RIVAL = cell_source("aaa", "cell_name = 'pay'\ndef _cmd_go(self): return 'rival'")


def write(host, name, content):
    return host.call("file", {"command": "write", "path": f"components/{name}.py", "content": content})


def billing(home, mark=""):
    return home.cell("billing", PAY.format(mark=mark), "from cellhost import needs_approval")


@pytest.mark.parametrize("state", ["kept", "deleted"])
def test_a_name_stays_with_its_source_across_restarts(home, state):
    billing(home)
    with home.host() as host:
        assert "can't take the name 'pay'" in write(host, "aaa", RIVAL)["error"]
    if state == "deleted":
        shutil.rmtree(home.path / ".cellhost")
    host = home.host()

    assert host.call("pay") == {"result": "real"}
    assert [error.source for error in host.errors()] == ["components/aaa.py"]


@pytest.mark.parametrize("fault", ["def (", cell_source("billing", "def _cmd_go(self): ...", "import absent")])
def test_a_broken_source_keeps_its_name_until_it_is_deleted(home, fault):
    file = billing(home)
    home.host().close()
    file.write_text(fault)
    home.write("components/aaa.py", RIVAL)
    home.host().close()
    host = home.host()

    assert "pay didn't load: components/billing.py" in host.call("pay")["error"]
    assert "stays with components/billing.py" in host.errors()[-1].message
    billing(home)
    host.reload()
    assert host.call("pay") == {"result": "real"}
    file.unlink()
    host.reload()
    assert host.call("pay") == {"result": "rival"}


def test_a_name_follows_its_file_through_a_rename_and_into_a_folder(home):
    file = billing(home)
    host = home.host()
    write(host, "aaa", RIVAL)
    for path in ("zahlung.py", "zahlung/__init__.py"):
        (target := home.path / "components" / path).parent.mkdir(exist_ok=True)
        file = file.rename(target)
        host.reload()
        assert host.call("pay") == {"result": "real"}


def test_a_source_that_drops_a_name_frees_it(home):
    billing(home)
    host = home.host()
    home.write("components/aaa.py", RIVAL)
    home.cell("billing", "def _cmd_go(self): ...")
    host.reload()

    assert (host.call("pay"), host.errors()) == ({"result": "rival"}, [])


def test_only_a_person_can_put_a_cell_in_the_place_of_one_that_is_switched_off(home):
    billing(home)
    home.settings("disabled_components: [billing]")
    host = home.host()

    assert not write(host, "aaa", RIVAL)["loaded"]
    assert "switched off" in host.call("pay")["error"]
    home.cell("better", "cell_name = 'pay'\ndef _cmd_go(self): return 'better'")
    host.reload()
    assert host.call("pay") == {"result": "better"}


@pytest.mark.parametrize("broken", [False, True])
@pytest.mark.parametrize(
    ("settings", "mark"),
    [
        ("", "@needs_approval"),
        ("require_approval: [pay.go]", ""),
        ("require_approval: [components.billing.Billing]", ""),
        ("disabled_components: [pay]", ""),
    ],
)
def test_the_model_cant_edit_a_cell_out_of_a_restriction(home, settings, mark, broken):
    home.settings(settings)
    file = billing(home, mark)
    file.write_text(file.read_text() + "def (" * broken)
    host = home.host()

    refusal = write(host, "billing", cell_source("billing", "def _cmd_go(self): ..."))
    assert "Nobody could be asked" in refusal["error"]
    assert write(host, "free", cell_source("free", "def _cmd_go(self): ..."))["loaded"]


def test_a_host_keeps_the_names_that_another_has_given_out(home):
    idle, busy = home.host(), home.host()
    file = billing(home)
    busy.reload()
    busy.close()
    file.write_text("def (")
    home.cell("other", "def _cmd_go(self): ...")
    idle.reload()
    idle.close()
    home.write("components/aaa.py", RIVAL)

    assert "pay didn't load: components/billing.py" in home.host().call("pay")["error"]


def test_a_grant_never_guesses_between_a_source_and_another_sources_tool(home):
    billing(home)
    home.cell("pay", "cell_name = 'other'\ndef _cmd_go(self): ...")
    refused = home.cli("grant", "pay", "--network")

    assert refused.returncode != 0
    assert "components/pay.py, and of a tool in components/billing.py" in refused.stderr
    assert home.cli("grant", "components/pay.py", "--network").returncode == 0
    assert [*home.host().settings.sandbox.grants] == ["pay"]
    assert home.cli("call", "pay", "--network").returncode == 0
