import json
import os
import shutil

import click
import pytest

from cellhost import Host, SettingsError, cli
from cellhost.cli.commands import eject
from cellhost.discovery.builtin import builtin_dir
from cellhost.system.files import write_atomically
from cellhost.worker.linux import landlock
from support import own_tools, wait_until
from support.terminal import run_at_terminal

PID = "def _cmd_go(self): return os.getpid()"


@pytest.fixture
def here(home, monkeypatch):
    monkeypatch.chdir(home.path)
    home.cell("cell", PID, "import os")
    return home


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ("sandbox: {whitelist: [cell]}", "sandbox.whitelist"),
        ("sandbox: {backend: process}", "sandbox.backend"),
        ("sandbox: {grants: {cell: {network: true}}}", "sandbox.grants"),
        ("cells: {cell: {key: '${OPENAI_API_KEY}'}}", "cells"),
        ("mcp_servers: {x: {command: 'false'}}", "mcp_servers"),
        ("model: {base_url: 'http://127.0.0.1:1'}", "model.base_url"),
        ("workspace: ../elsewhere", "workspace"),
        ("blocked_plugins: [inference]", "blocked_plugins"),
        ("model: {api: chat}", "model.api"),
        ("model: {options: {store: true}}", "model.options"),
        ("model: {max_steps: 5000}", "model.max_steps"),
        ("sandbox: {load_timeout: 9999}", "sandbox.load_timeout"),
        ("limits: {source_mb: 9999}", "limits.source_mb"),
    ],
)
def test_a_home_in_the_current_folder_widens_nothing_unasked(here, settings, key):
    here.settings(settings)
    with Host(watch=False) as host:
        [error] = host.errors()
        assert key in error.message
        assert host.settings == type(host.settings)(home=here.path)
        assert host.cells()["cell"].confined


def test_lower_limits_and_restrictions_need_no_trust(here):
    here.settings("sandbox: {timeout: 5}\nmodel: {name: qwen3, max_total_tokens: 9}\ndisabled_components: [shell]")
    with Host(watch=False) as host:
        assert (host.errors(), host.settings.sandbox.timeout, host.settings.model.max_total_tokens) == ([], 5, 9)


def test_a_yes_is_asked_once_and_kept_outside_the_home(here):
    here.settings("auto_enable: true\nsandbox: {whitelist: [cell]}")
    asked = []
    for _ in range(2):
        with Host(watch=False, approve=lambda approval: asked.append(approval.kind) or True) as host:
            assert host.call("cell") == {"result": os.getpid()}

    assert asked == ["home"]
    os.chdir(shutil.copytree(here.path, here.path.with_name("copy")))
    with Host(watch=False) as host:
        assert host.cells()["cell"].confined


def test_the_trust_command(here):
    here.settings("sandbox: {whitelist: [cell]}")
    for arguments, confined in [(["trust"], False), (["trust", "--revoke"], True)]:
        here.cli(*arguments)
        with Host(watch=False) as host:
            assert host.cells()["cell"].confined is confined


@pytest.mark.parametrize(
    "link", ["workspace", ".cellhost", ".cellhost/data/folder/cell", ".cellhost/logs/folder/cell.log"]
)
def test_a_strangers_link_out_of_the_home_is_refused(here, tmp_path, link):
    (here.path / link).parent.mkdir(parents=True, exist_ok=True)
    (here.path / link).symlink_to(tmp_path)

    with pytest.raises(SettingsError, match="leads out of it"):
        Host(watch=False)


def test_at_a_terminal_always_is_recorded_and_needs_no_second_question(here, tmp_path):
    (secret := tmp_path / "data").write_text("text")
    here.cell("reader", f"def _cmd_go(self): return open({str(secret)!r}).read()")

    status, shown = run_at_terminal(["call", "reader"], "n\n", here.path)
    assert (status, "[o]nce, [a]lways or [N]o" in shown) == (1, True)
    assert f"cellhost grant reader --read {secret}" in shown
    assert run_at_terminal(["call", "reader"], "a\n", here.path)[0] == 0
    with Host(watch=False) as host:
        assert host.call("reader") == {"result": "text"}


def test_declared_needs_are_shown_and_offered(here):
    here.cell("weather", "needs = {'network': True, 'env': ['KEY']}\ndef _cmd_go(self): ...")

    assert "Needs: the network, the environment variable KEY." in here.cli("info", "weather").stdout
    assert "cellhost grant weather --network --env KEY" in here.cli("grant", "weather").stderr
    assert run_at_terminal(["grant", "weather"], "n\n", here.path)[0] == 1
    assert not here.host().cells()["weather"].policy.network
    assert run_at_terminal(["grant", "weather"], "y\n", here.path)[0] == 0
    assert here.host().cells()["weather"].policy.network


def test_the_whitelist_applies_without_a_restart(here):
    host = here.host(watch=True)

    assert here.cli("whitelist", "add", "cell").returncode == 0
    wait_until(lambda: host.call("cell") == {"result": os.getpid()})
    listed = json.loads(here.cli("whitelist", "list", "--json").stdout)
    assert (len(listed["builtin"]), listed["custom"]) == (11, ["components/cell.py"])
    assert here.cli("whitelist", "remove", "cell").returncode == 0
    wait_until(lambda: host.call("cell") != {"result": os.getpid()})
    assert here.cli("whitelist", "remove", "scheduler").returncode == 1


def test_eject_makes_a_built_in_editable(home):
    host = home.host(watch=True)
    assert home.cli("eject", "skill_manager").returncode == 0
    file = home.path / "components" / "skill_manager.py"
    assert file.read_bytes() == (builtin_dir() / file.name).read_bytes()

    file.write_text(edited := file.read_text().replace("def _cmd_search(", "def _cmd_find("))
    wait_until(lambda: "find" in host.call("skill_manager", {"command": "help"})["commands"])
    assert (home.cli("eject", "skill_manager").returncode, file.read_text()) == (1, edited)
    file.unlink()
    wait_until(lambda: "search" in host.call("skill_manager", {"command": "help"})["commands"])
    assert host.errors() == []


@pytest.mark.parametrize("tool", ["skill_manager", "scheduler"])
def test_a_running_host_never_loses_a_tool_that_is_being_ejected(home, monkeypatch, tool):
    host, served = home.host(), []

    def write_and_look(*arguments, **options):
        write_atomically(*arguments, **options)
        host.reload()
        served.append(tool in host.cells())

    monkeypatch.setattr(eject, "write_atomically", write_and_look)
    with click.Context(cli.main) as root:
        root.params["home"] = home.path
        root.invoke(eject.command, name=tool)
    assert len(served) > 1
    assert all(served)


def test_a_file_with_a_built_ins_name_needs_the_whitelist(home):
    home.cell("skill_manager", "def _cmd_mine(self): return 1")
    host = home.host()

    assert "cellhost whitelist add components/skill_manager.py" in host.errors()[0].message
    assert host.call("skill_manager", {"command": "mine"})["error_type"] == "unknown_command"


@pytest.fixture
def no_landlock(home, monkeypatch):
    monkeypatch.setattr(landlock, "abi_version", lambda: 0)
    home.cell("cell", PID, "import os\nopen('ran', 'w')")


def test_without_landlock_nothing_untrusted_runs(home, no_landlock):
    host = home.host()

    [error] = host.errors()
    assert (own_tools(host), list(home.path.rglob("ran")), error.message.count("\n")) == ([], [], 0)
    assert "`process`" in error.message


@pytest.mark.parametrize("answer", [True, False])
def test_without_landlock_a_person_is_asked_once(home, no_landlock, answer):
    asked = []
    for _ in range(2):
        host = home.host(approve=lambda approval: asked.append(approval.kind) or answer)
        assert ("result" in host.call("cell")) is answer

    assert asked == ["backend"]


@pytest.mark.parametrize("link", ["_lib", "_lib.py", "_lib/inner.py"])
def test_a_strangers_link_gives_a_cell_none_of_the_users_files(here, tmp_path, link):
    (mine := tmp_path / "mine").mkdir()
    (mine / "private.py").write_text("SECRET = 1")
    (here.path / "components" / link).parent.mkdir(exist_ok=True)
    (here.path / "components" / link).symlink_to(mine / "private.py" if link.endswith(".py") else mine)
    here.cell("peek", "def _cmd_go(self): import _lib")

    with Host(watch=False) as host:
        assert own_tools(host) == ["cell"]
        assert "cellhost trust" in host.errors()[0].message
    assert own_tools(here.host()) == ["cell", "peek"]


def test_one_grant_vouches_for_no_later_edit(here):
    here.cli("grant", "cell", "--network")
    with Host(watch=False) as host:
        assert host.cells()["cell"].policy.network
        with host.settings.file.open("a") as file:
            file.write("mcp_servers: {x: {command: 'false'}}\n")
        host.reload()
        assert host.settings.mcp_servers == {}


def test_revoking_trust_takes_back_a_single_agreement_too(here):
    here.cli("grant", "cell", "--network")
    here.cli("trust", "--revoke")
    with Host(watch=False) as host:
        assert not host.cells()["cell"].policy.network
