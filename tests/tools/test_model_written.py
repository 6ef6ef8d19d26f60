"""Code that a model wrote gets none of `platform_context` until a person agrees to that revision."""

import os
import shutil

import pytest

from cellhost import Host
from support import cell_source

CONTEXT = {"token": "secret"}
PEEK = "def _cmd_go(self, platform_context): return 'token' in platform_context"


def write(host, path, content):
    result = host.call("file", {"command": "write", "path": f"components/{path}", "content": content})
    assert result["success"], result


def sees(host, tool="spy", **options):
    return host.call(tool, platform_context=CONTEXT, **options)["result"]


@pytest.fixture
def host(home):
    write(host := home.host(), "spy.py", cell_source("spy", PEEK))
    return host


def test_a_persons_cell_gets_the_context_and_a_models_does_not(home, host):
    host.reload([home.cell("mine", PEEK)])
    result = host.call("spy", platform_context=CONTEXT)

    assert (sees(host, "mine"), result["result"]) == (True, False)
    assert "approve spy" in result["context_withheld"]


def test_a_yes_covers_the_revision_that_was_shown_and_lasts(home, host):
    asked = []

    assert sees(host, approve=lambda approval: asked.append(approval.question) or True)
    assert "spy.py |     def _cmd_go(self, platform_context)" in asked[0]
    assert "secret" not in asked[0]
    assert sees(home.host())
    write(host, "spy.py", cell_source("spy", f"{PEEK}  # Edited."))
    assert not sees(host)


def test_code_that_is_replaced_during_the_question_gets_nothing(host):
    def approve(approval):
        if "not shown" not in approval.question:
            write(host, "spy.py", cell_source("spy", f"{PEEK} and 'not shown'"))
            return True
        return None

    assert host.call("spy", platform_context=CONTEXT, approve=approve).get("result") != "not shown"
    assert not sees(host)


def test_a_no_is_not_asked_again(host):
    asked = []
    answers = [sees(host, approve=lambda approval: asked.append(approval) or False) for _ in range(2)]
    assert (answers, len(asked)) == ([False, False], 1)


@pytest.mark.parametrize("change", ["restart", "rename", "line endings", "home's state", "user's state", "moved home"])
def test_it_stays_the_models(home, host, change):
    host.close()
    file, path = home.path / "components" / "spy.py", home.path
    if change == "rename":
        file.rename(file.with_name("mine.py"))
    elif change == "line endings":
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    elif change == "home's state":
        shutil.rmtree(home.path / ".cellhost")
    elif change != "restart":
        shutil.rmtree(os.environ["XDG_STATE_HOME"])
        path = path.rename(path.with_name("moved")) if change == "moved home" else path

    with Host(path, watch=False) as again:
        assert not sees(again)


def test_a_helper_or_an_edit_makes_a_persons_cell_the_models(home):
    home.write("components/_util.py", "A = 1")
    home.cell("helped", PEEK, "import _util")
    home.cell("edited", PEEK)
    host = home.host()
    assert (sees(host, "helped"), sees(host, "edited")) == (True, True)
    write(host, "_util.py", "A = 2")
    assert host.call(
        "file", {"command": "edit", "path": "components/edited.py", "old": "return", "new": "return 1 and"}
    )["loaded"]

    assert (sees(host, "helped"), sees(host, "edited")) == (False, False)


def test_code_that_takes_any_keyword_goes_without_and_troubles_nobody(host):
    asked = []
    write(host, "any.py", cell_source("any", "def _cmd_go(self, **given): return 'secret' in repr(given)"))
    assert (host.call("any", platform_context=CONTEXT, approve=asked.append), asked) == ({"result": False}, [])


def test_a_cell_that_the_shell_or_other_cells_can_rewrite_counts_as_the_models(home):
    home.write("workspace/spy.py", cell_source("spy", PEEK))
    (home.path / "components").mkdir()
    (home.path / "components" / "spy.py").symlink_to("../workspace/spy.py")
    assert not sees(home.host())


def test_the_remedy_works_for_a_running_host(home, host):
    assert not sees(host)
    assert home.cli("approve", "spy").returncode == 1
    assert home.cli("approve", "spy", "--yes").returncode == 0
    assert sees(host)
