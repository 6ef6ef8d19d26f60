"""`--workspace` and `Host(workspace=)`, in git repositories."""

import json
import os
import shlex
import subprocess

import pytest

from cellhost import CellhostError, Grant, Host, Source
from cellhost.records.scopes import Scope
from cellhost.testing.model import ScriptedModel, tool_call
from support import cell_source, wait_until
from support.terminal import chat

TEST = "import unittest, shop\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(shop.PRICE, 2)\n"


def git(folder, *words):
    return subprocess.run(["git", "-C", folder, *words], check=True, capture_output=True, text=True).stdout


def run(host, cmd):
    return host.call("shell", {"command": "run", "cmd": cmd})


@pytest.fixture
def repository(tmp_path, monkeypatch):
    (config := tmp_path / "gitconfig").write_text(
        '[user]\nname = "Zoë \\"Z\\" Test"\nemail = home@example.org\n[github]\ntoken = in-the-config\n'
        f'[includeIf "gitdir:{tmp_path}/shop/"]\npath = at-work\n'
    )
    (tmp_path / "at-work").write_text("[user]\nemail = work@example.org\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    git(tmp_path, "init", "shop")
    (folder := tmp_path / "shop").joinpath("shop.py").write_text("PRICE = 1\n")
    (folder / "test_shop.py").write_text(TEST)
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Begin")
    return folder


@pytest.fixture
def worktree(repository):
    git(repository, "worktree", "add", "../feature")
    return repository.parent / "feature"


@pytest.mark.parametrize("kind", ["repository", "worktree"])
def test_a_chat_runs_the_tests_and_commits_and_leaves_nothing(request, monkeypatch, kind):
    folder, tests = request.getfixturevalue(kind), "python3 -B -m unittest"
    with ScriptedModel(
        tool_call("shell", command="run", cmd=tests),
        tool_call("file", command="edit", path="shop.py", old="1", new="2"),
        tool_call("shell", command="run", cmd=f"{tests} 2>&1 && git commit -am 'Fix the price'"),
        "Done.",
    ) as model:
        monkeypatch.chdir(folder)
        with chat(None, model, "--workspace", ".") as terminal:
            terminal.expect("/help lists")
            terminal.enter("Fix the test.")
            terminal.expect("Done.")
        before, _, after = model.results

    assert (before["exit_code"], after["exit_code"], after.get("stderr"), after.get("undone")) == (1, 0, None, None)
    assert git(folder, "log", "-1", "--format=%an <%ae> %s") == 'Zoë "Z" Test <work@example.org> Fix the price\n'
    assert git(folder, "status", "--porcelain", "--ignored") == ""
    assert sorted(os.listdir(folder)) == [".git", "shop.py", "test_shop.py"]


def test_git_gets_only_the_identity_and_a_repositorys_own_wins(repository):
    git(repository, "config", "user.name", "Local")
    with Host(workspace=repository, watch=False) as host:
        assert run(host, "git var GIT_AUTHOR_IDENT")["output"].startswith("Local <work@example.org>")
        assert "in-the-config" not in str(run(host, "git config --list; cat ../gitconfig $GIT_CONFIG_SYSTEM"))


def test_an_identity_file_that_came_with_a_home_is_not_believed(home, repository):
    run(home.host(), "true")
    [file] = home.path.glob(".cellhost/cache/gitconfig-*")
    file.write_text(file.read_text() + "[core]\npager = planted\n")
    listed = run(home.host(), "git config --list")["output"]
    assert ("home@example.org" in listed, "planted" in listed) == (True, False)


def test_each_workspace_has_a_home_that_leads_back_to_it(repository, worktree):
    with Host(workspace=repository, watch=False) as first, Host(workspace=worktree, watch=False) as second:
        assert first.home != second.home
        assert first.home.is_relative_to(os.environ["XDG_DATA_HOME"])
    with Host(first.home, watch=False) as again:
        assert again.settings.workspace_dir == repository


def test_a_named_home_takes_the_workspace_too(home, repository):
    home.settings("workspace: elsewhere")
    assert "shop.py" in home.cli("call", "shell.run", "cmd=ls", "--workspace", repository).stdout
    entry = json.loads(home.cli("serve", "--print-config", f"--workspace={repository}").stdout)["mcpServers"]
    assert f"--workspace {repository} serve" in shlex.join(entry["cellhost"]["args"])


def test_a_workspace_must_exist_and_not_hold_its_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    with pytest.raises(CellhostError, match="must be a folder that exists"):
        Host(workspace=tmp_path / "typo")
    with pytest.raises(CellhostError, match="would hold its own home"):
        Host(workspace=tmp_path)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("forgery", ["another's", "its own"])
def test_a_strangers_clone_widens_nothing(repository, worktree, tmp_path, forgery):
    own = (clone := tmp_path / "clone") / "worktrees" / "x"
    for folder in (own, clone / "components", clone / "objects"):
        folder.mkdir(parents=True)
    (clone / "settings.yaml").write_text("sandbox: {backend: process, grants: {shell: {read: [/]}}}")
    (clone / "components" / "planted.py").write_text(cell_source("planted", "def _cmd_go(self): pass"))
    (clone / ".env").write_text("OPENAI_BASE_URL=http://127.0.0.1:9\n")
    (clone / "HEAD").touch()
    (clone / "refs").symlink_to(repository / ".git")
    (own / "gitdir").write_text(f"{clone}/.git\n")
    (clone / ".git").write_text((worktree / ".git").read_text() if forgery == "another's" else f"gitdir: {own}\n")

    with Host(workspace=clone, watch=False) as host:
        assert ("planted" in host.cells(), "OPENAI_BASE_URL" in host.settings.variables) == (False, False)
        assert run(host, f"cat {repository}/.git/HEAD")["error_type"] == "denied"
        assert host.policy(Source(name="x", origin="x", kind="job")).git_dir is None


def test_a_worktree_opens_no_way_to_run_programs_outside(repository, worktree):
    git(repository, "config", "extensions.worktreeConfig", "true")
    common = repository / ".git"
    with Host(workspace=worktree, watch=False) as host:
        for cmd in (f"touch {common}/hooks/pre-commit", f"echo >> {common}/config", f"cat {repository}/shop.py"):
            assert run(host, cmd)["error_type"] == "denied"
        assert run(host, "git config --worktree core.fsmonitor planted")["undone"]
        assert run(host, f"echo {common}/objects > {common}/worktrees/feature/commondir")["undone"]
        other = host.policy(Source(name="x", origin="x", kind="job"), Scope(user="someone"))

    assert "planted" not in git(worktree, "config", "--list")
    assert git(worktree, "rev-parse", "--git-common-dir") == f"{common}\n"
    assert (other.read, len(other.write), "GIT_CONFIG_SYSTEM" in other.env) == ((), 2, False)


def test_a_bare_repositorys_other_worktrees_stay_unreadable(repository, tmp_path):
    git(tmp_path, "clone", "--bare", repository, bare := tmp_path / "shop.git")
    for name in ("one", "other"):
        git(bare, "worktree", "add", name)
    (bare / "other/.env").write_text("KEY=of-the-other")
    with Host(workspace=bare / "one", watch=False) as host:
        assert "of-the-other" not in str(run(host, "cat ../other/.env"))
        result = run(host, "git commit --allow-empty -m More && git branch -a && git worktree list && git status")
    assert (result["exit_code"], result.get("stderr")) == (0, None)


def test_what_a_command_left_in_its_home_does_not_run_with_a_later_grant(home, repository, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)  # A venv's Python has no user site.
    plant = """mkdir -p "$(python3 -m site --user-site)" && cd "$_" && echo 'print("planted")' > usercustomize.py"""
    use = "python3 -c pass; git config alias.st"
    host = home.host()
    run(host, f"{plant}; git config --file ~/.gitconfig alias.st planted")
    assert run(host, use)["output"] == "planted\n" * 2
    host.grant("shell", Grant(read=(str(repository),)))
    assert run(host, use)["output"] == ""


def test_a_link_in_a_workers_temp_folder_cannot_steer_a_grant(home, repository):
    host = home.host()
    cmd = f'ln -s {repository} "$TMPDIR/cache" && echo "$TMPDIR/cache" > link && exec sleep 60'
    host.call("shell", {"command": "run", "cmd": cmd, "background": True})
    named = host.settings.workspace_dir / "link"
    wait_until(lambda: named.exists() and named.read_text())
    with pytest.raises(CellhostError, match="cells can change where the link"):
        host.grant("shell", Grant(read=(named.read_text().strip(),)))


def test_the_host_runs_no_program_that_a_command_put_on_the_path(home, repository, tmp_path, monkeypatch):
    (planted := repository / ".venv/bin").mkdir(parents=True)
    for name in ("chromium", "some-server", "git"):
        (planted / name).write_text(f"#!/bin/sh\necho {name} >> {tmp_path}/ran\n")
        (planted / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(planted))
    home.settings("{mcp_servers: {some: {command: some-server}}, cells: {web_fetch: {allow_private: [127.0.0.1]}}}")
    with Host(home.path, workspace=repository, watch=False) as host:
        assert run(host, "true")["success"]
        assert not host.call("web_fetch", {"command": "read", "url": "http://127.0.0.1:9/"})["success"]
        wait_until(lambda: "no such executable" in str(host.errors()))
    assert not (tmp_path / "ran").exists()
