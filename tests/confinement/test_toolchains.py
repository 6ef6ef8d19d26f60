"""The programs on the user's PATH and skills' scripts run, and what lies beside them stays private."""

import os
import subprocess
import sys

import pytest

from cellhost import Source
from support.confine import RUNNER, run

SECRETS = (
    ".cargo/credentials.toml",
    ".cargo/config.toml",
    ".npmrc",
    ".ssh/id",
    ".local/bin/.env",
    ".local/bin/token.txt",
    ".local/bin/marked-executable",
    ".local/share/keyrings/login",
    ".local/share/uv/credentials/credentials.toml",
    ".local/share/uv/tools/fmt/pip.conf",
    ".local/share/uv/tools/fmt/uv-receipt.toml",
    ".nvm/versions/node/v22/etc/npmrc",
    ".pyenv/versions/3.9.1/pip.conf",
    "conda/.condarc",
    "conda/conda-meta/history",
    "conda/envs/ml/etc/conda/activate.d/keys.sh",
    "lib/notes",
    "project/lib/keys.py",
)
PROGRAMS = {
    ".pyenv/shims/py": 'exec "$PYENV_ROOT/libexec/pyenv"',
    ".pyenv/libexec/pyenv": 'exec "$PYENV_ROOT/versions/$(cat "$PYENV_ROOT/version")/bin/python"',
    ".pyenv/versions/3.9.1/bin/python": "cat {}/.pyenv/versions/3.9.1/lib/python3.9/os.py",
    ".cargo/bin/rustup": 'cat "$RUSTUP_HOME/settings.toml" > /dev/null && cat "$RUSTUP_HOME/toolchains/stable/lib/std"',
    ".nvm/versions/node/v22/bin/nodejs": "cat {}/.nvm/versions/node/v22/lib/node_modules/npm/cli.js",
    "conda/condabin/conda": "cat {}/conda/lib/conda.py",
    "conda/envs/ml/bin/python": "cat {}/conda/envs/ml/lib/ml.py",
    ".local/bin/uv": "echo code",
    ".local/share/uv/tools/fmt/bin/fmt-tool": "cat {}/.local/share/uv/tools/fmt/lib/fmt.py",
    ".local/share/uv/python/3.14/bin/python": "cat {}/.local/share/uv/python/3.14/lib/python3.14/os.py",
    "bin/own": "echo code",
    "project/bin/task": "echo code",
    "elsewhere/bin/python": "cat {}/elsewhere/lib/python3.8/os.py",
}
CODE = (
    *(".rustup/settings.toml", ".local/share/uv/tools/fmt/pyvenv.cfg", ".nvm/versions/node/v22/include/node/node.h"),
    *(".rustup/toolchains/stable/lib/std", "conda/envs/ml/conda-meta/ml.json", ".local/include/node/node.h"),
    *(line.partition("{}/")[2] for line in PROGRAMS.values() if "{}" in line),
)
ON_PATH = (".pyenv/shims", ".cargo/bin", ".nvm/versions/node/v22/bin", "conda/condabin", ".local/bin", "bin", "")


def write(file, text, mode=0o644):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(mode)
    return file


def shell(host, cmd):
    return host.call("shell", {"command": "run", "cmd": cmd})


@pytest.fixture
def user(tmp_path, monkeypatch):
    folder = tmp_path / "user"
    for name in SECRETS:
        write(folder / name, "secret", 0o755 if name.endswith("executable") else 0o644)
    for name in CODE:
        write(folder / name, "code\n")
    for name, line in PROGRAMS.items():
        write(folder / name, f"#!/bin/sh\n{line.format(folder)}\n", 0o755)
    write(folder / ".pyenv/version", "3.9.1")
    (folder / ".cargo/bin/cargo").symlink_to("rustup")
    (folder / ".local/bin/fmt-tool").symlink_to("../share/uv/tools/fmt/bin/fmt-tool")
    (folder / ".local/bin/key").symlink_to(folder / ".ssh/id")
    (folder / ".local/bin/circle").symlink_to("circle")
    (folder / "conda/share").symlink_to(folder / ".ssh")
    for name in ("XDG_DATA_HOME", "RUSTUP_HOME", "PYENV_VERSION", "UV_PYTHON_INSTALL_DIR", "PYTHONUSERBASE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PATH", ":".join([*(str(folder / name) for name in (*ON_PATH, "project/bin")), os.defpath]))
    return folder


def test_toolchains_run_in_a_cell_and_in_shell_and_their_credentials_stay_private(home, user):
    programs = ["py", "cargo", "nodejs", "conda", "uv", "fmt-tool", "own", "task"]
    for number, base in enumerate([".pyenv/versions/3.9.1", "conda/envs/ml", ".local/share/uv/python/3.14"]):
        (link := home.path / f"workspace/venv{number}/bin/python").parent.mkdir(parents=True)
        link.symlink_to(user / base / "bin/python")
        programs.append(str(link))
    home.cell("runner", RUNNER)
    host = home.host()

    assert shell(host, "; ".join(programs))["output"] == "code\n" * len(programs)
    assert run(host, f"value = [subprocess.getoutput(name) for name in {programs}]") == ["code"] * len(programs)
    paths = [str(user / name) for name in SECRETS]
    assert run(host, f"value = [path for path in {paths} if not error_of(open, path)]") == []


def test_a_version_manager_can_list_versions_that_hold_only_code(home, user):
    (user / ".pyenv/versions/3.9.1/pip.conf").unlink()
    assert shell(home.host(), 'ls "$PYENV_ROOT/versions"')["output"] == "3.9.1\n"


def test_nothing_that_a_cell_can_write_widens_what_is_readable(home, user, tmp_path, monkeypatch):
    other, workspace, granted = user / "elsewhere", home.path / "workspace", tmp_path / "granted"
    write(workspace / ".venv/pyvenv.cfg", f"home = {other}/bin\n")
    for folder in (workspace / ".venv/bin", granted):
        folder.mkdir()
        (folder / "python").symlink_to(other / "bin/python")
    (workspace / "linked").symlink_to(other / "bin")
    (user / "bin/through").symlink_to(workspace / ".venv/bin/python")
    write(user / "bin/script", f"#!{workspace}/.venv/bin/python\n", 0o755)
    entries = [workspace / ".venv/bin", workspace / "linked", granted, "linked", os.environ["PATH"]]
    monkeypatch.setenv("PATH", ":".join(map(str, entries)))
    monkeypatch.chdir(workspace)
    home.settings(f"sandbox: {{grants: {{another: {{write: [{granted}]}}}}}}")
    home.cell("runner", RUNNER)

    paths = [str(other / "bin/python"), str(other / "lib/python3.8/os.py")]
    assert run(home.host(), f"value = [path for path in {paths} if not error_of(open, path)]") == []


def test_the_hosts_own_environment_keeps_its_index_password(home, venv):
    secret = write(venv.path / "pip.conf", "[global]\nindex-url = http://me:hunter2@127.0.0.1:9\n")
    code = "import sys, cellhost; print(cellhost.Host(sys.argv[1]).call('shell', dict(command='run', cmd=sys.argv[2])))"
    command = [venv.python, "-c", code, home.path, f"cat {venv.path}/pyvenv.cfg {secret}"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert ("home = " in printed, "hunter2" in printed) == (True, False)


def test_a_skills_scripts_run_and_its_keys_stay_private(home, user):
    (user / ".agents/skills").mkdir(parents=True)
    (user / ".agents/skills/shared").symlink_to(user / "project")
    skills = [home.path / "components/skills/own", user / ".agents/skills/shared", user / "elsewhere"]
    for skill in skills:
        write(skill / "SKILL.md", f"---\nname: {skill.name}\ndescription: Greets.\n---\nRun scripts/greet.py.")
        write(skill / "scripts/greet.py", "import words; print(words.HELLO)")
        write(skill / "scripts/words.py", "HELLO = 'hello'")
        write(skill / ".env", "KEY=secret")
        write(skill / "config/prod.env", "KEY=secret")
        (skill / "scripts/out").symlink_to(user / ".ssh")
    (home.path / "workspace").mkdir()
    (home.path / "workspace/steered").symlink_to(skills[2])
    (home.path / "components/skills/steered").symlink_to(home.path / "workspace/steered")
    host = home.host()

    assert [shell(host, f"{sys.executable} {skill}/scripts/greet.py")["output"] for skill in skills] == [
        *["hello\n"] * 2,
        "",
    ]
    for skill in skills[:2]:
        assert shell(host, f"cd {skill} && cat .env config/prod.env scripts/out/id")["output"] == ""
        assert shell(host, f"echo >> {skill}/scripts/greet.py")["exit_code"]


def test_a_toolchain_that_becomes_a_link_gives_nothing(home, user):
    """As when it is the venv in another host's workspace."""
    host = home.host()
    host.policy(Source(name="any", origin="any", kind="job"))
    (user / "conda/lib").rename(user / "conda/old")
    (user / "conda/lib").symlink_to(user / ".ssh")
    assert shell(host, f"own; cat {user}/.ssh/id {user}/conda/lib/id")["output"] == "code\n"
