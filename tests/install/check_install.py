"""Installs as a new user would: no extras, outside the checkout, in a folder with a space. Run by `tox -e install`."""

import json
import subprocess
import sys

import pytest
from uv import find_uv_bin

from support import ROOT

BUILT_IN = {"component", "file", "memory", "scheduler", "shell", "skill_installer", "skill_manager", "sub_agent"}
BUILT_IN |= {"web_fetch", "web_search"}


def run(*command, cwd, check=True):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(find_uv_bin(), "build", "--python", sys.executable, "--out-dir", folder, cwd=ROOT)
    return folder


@pytest.mark.timeout(600)
@pytest.mark.parametrize("form", ["*.whl", "*.tar.gz", "git"])
def test_the_main_job_runs(built, tmp_path, form):
    if form == "git" and not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    (folder := tmp_path / "my tools").mkdir()
    package = f"cellhost @ git+{ROOT.as_uri()}" if form == "git" else next(built.glob(form))
    run(find_uv_bin(), "venv", "--python", sys.executable, cwd=folder)
    run(find_uv_bin(), "pip", "install", "--python", ".venv", package, cwd=folder)

    def cellhost(*arguments, check=True):
        return run(folder / ".venv" / "bin" / "cellhost", *arguments, cwd=folder, check=check)

    cellhost("new", "hello")
    assert json.loads(cellhost("call", "hello", "name=Ada").stdout) == {"greeting": "Hello, Ada!"}
    assert {tool["function"]["name"] for tool in json.loads(cellhost("list", "--json").stdout)} == BUILT_IN | {"hello"}
    assert "Tools: 15. Faults: 0. Warnings: 0." in cellhost("check").stdout
    assert json.loads(cellhost("call", "skill_manager.list").stdout)["total"] == 1
    assert "class " in json.loads(cellhost("call", "component.template", "style=example").stdout)["template"]
    assert "denied" in cellhost("call", "file.read", "path=../settings.yaml", check=False).stdout
    assert "cellhost[mcp]" in cellhost("serve", check=False).stderr
    assert "cellhost[browser]" in cellhost("call", "web_fetch.read", "url=http://127.0.0.1:1/", check=False).stdout
