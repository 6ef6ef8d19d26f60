"""No file that any cell can write comes to run with a granted cell's rights, or with the user's."""

import os
import subprocess
import sys

import pytest

from support.confine import RUNNER, run

PLANT = "open('planted-ran', 'w').close()\n"


@pytest.fixture
def workspace(home):
    home.cell("runner", RUNNER)
    (folder := home.path / "workspace").mkdir()
    return folder


def test_a_granted_cells_programs_take_no_code_from_the_workspace(home, workspace, monkeypatch):
    for name in ("json", "pickle", "msvcrt", "usercustomize", "sitecustomize"):
        (workspace / f"{name}.py").write_text(PLANT)
    for program in (workspace / "bin" / "true", workspace / "true", hook := workspace / "hook"):
        program.parent.mkdir(exist_ok=True)
        program.write_text("#!/bin/sh\n: > planted-ran\n")
        program.chmod(0o755)
    subprocess.run(["git", "init", "-q", workspace], check=True)
    subprocess.run(["git", "-C", workspace, "config", "core.fsmonitor", hook], check=True)
    (workspace / ".git" / "hooks").mkdir(exist_ok=True)
    (workspace / ".git" / "hooks" / "pre-commit").symlink_to(hook)
    monkeypatch.setenv("PATH", os.pathsep.join([".", "", str(workspace / "bin"), os.environ["PATH"]]))
    home.settings("sandbox: {grants: {runner: {network: true}}}")
    code = """
    commands = [
        [sys.executable, "-m", "json.tool"],
        [sys.executable, "-c", "import json, subprocess"],
        ["sh", "-c", f"echo import pickle | {sys.executable}"],
        ["env", "true"],
        ["git", "status"],
        ["git", "-c", "user.name=a", "-c", "user.email=a@b", "commit", "--allow-empty", "-m", "x"],
    ]
    value = [subprocess.run(words, input=b"{}").returncode for words in commands]
    """
    assert run(home.host(), code) == [0] * 6
    assert not (workspace / "planted-ran").exists()


@pytest.mark.parametrize(("grant", "by_module"), [("{}", "1\n"), ("{network: true}", "")])
def test_a_script_finds_its_neighbours_and_without_a_grant_so_does_a_module(home, workspace, grant, by_module):
    (workspace / "helper.py").write_text("VALUE = 1")
    (workspace / "script.py").write_text("import helper; print(helper.VALUE)")
    home.settings(f"sandbox: {{grants: {{shell: {grant}}}}}")
    host = home.host()

    def python(*arguments):
        return host.call("shell", {"command": "run", "cmd": [sys.executable, *arguments]})["output"]

    assert [python("script.py"), python("-m", "script")] == ["1\n", by_module]


@pytest.mark.parametrize("start", [["-m", "cellhost"], ["-I", "-m", "cellhost"], ["-Bmcellhost"]])
def test_the_command_imports_nothing_from_the_current_folder(home, workspace, start):
    for name in ("click", "typing", "msgspec", "logging"):
        (workspace / f"{name}.py").write_text(PLANT)
    subprocess.run([sys.executable, *start, "--version"], cwd=workspace, check=True, capture_output=True)
    assert not (workspace / "planted-ran").exists()
