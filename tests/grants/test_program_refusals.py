"""A program in `shell`, or native code in a cell, that names a refused path only in its message."""

import os
import shlex
import socket
import sys

import pytest

from cellhost import CellhostError, Grant
from cellhost.worker.refused_paths import wanted_in


def run(host, cmd, **options):
    return host.call("shell", {"command": "run", "cmd": cmd}, **options)


@pytest.fixture
def outside(tmp_path):
    (folder := tmp_path / "out side").mkdir()
    (folder / "a.csv").write_text("1\n")
    (folder / "b.csv").write_text("2\n")
    return folder


@pytest.mark.parametrize(
    ("message", "right", "name"),
    [
        ("/bin/cat: {}/a.csv: Permission denied", "read", "a.csv"),
        ("ls: cannot open directory '{}': Permission denied", "read", ""),
        ("python3: can't open file '{}/a.csv': [Errno 13] Permission denied", "read", "a.csv"),
        ("Error: EACCES: permission denied, open '{}/a.csv'", "read", "a.csv"),
        ("open {}/a.csv: permission denied", "read", "a.csv"),
        ("java.io.FileNotFoundException: {}/a.csv (Permission denied)", "read", "a.csv"),
        ("Permission denied (os error 13): {}/a.csv", "read", "a.csv"),
        ("error: failed to read `{}/a.csv`\n\nCaused by:\n  Permission denied (os error 13)", "read", "a.csv"),
        ("bash: ./x: {}/a.csv: bad interpreter: Permission denied", "read", "a.csv"),
        ("cat: {}/a.csv: No such file or directory", "read", "a.csv"),
        ("touch: cannot touch '{}/a.csv': Read-only file system", "write", "a.csv"),
        ("mkdir: cannot create directory \u2018{}/x/y\u2019: Permission denied", "write", ""),
        ("rm: cannot remove '{}/a.csv': Permission denied", "write", ""),
        ("cat: {}/typo: No such file or directory", None, ""),
        ("GET /orders/7: permission denied", None, ""),
        ("git@example.org: Permission denied (publickey).", None, ""),
        ("cat: {}/\0\x1b: Permission denied", None, ""),
    ],
)
def test_the_path_is_found_in_each_style_of_message(outside, tmp_path, message, right, name):
    found = list(wanted_in(message.format(outside), str(tmp_path), lambda path: False))
    assert found == ([Grant(**{right: outside / name})] if right else [])


@pytest.mark.parametrize(
    ("cmd", "flags"),
    [
        ("cat {0}/a.csv {0}/b.csv 2>&1", "--read {0}/b.csv --read {0}/a.csv"),
        ("echo 3 >> {0}/a.csv", "--write {0}/a.csv"),
        ("cp /etc/passwd {0}/new", "--write {0}"),
        ("ln -sf {0}/a.csv link && cat link", "--read {0}/a.csv"),
    ],
)
def test_the_remedy_is_the_narrowest_and_works_when_pasted(home, outside, cmd, flags):
    host, folder = home.host(), shlex.quote(str(outside))
    refused = run(host, cmd.format(folder))
    words = shlex.split(refused["error"].partition("the user can run: cellhost ")[2])
    assert (refused["error_type"], refused["exit_code"]) == ("denied", 1)
    assert words == ["grant", "shell", *shlex.split(flags.format(folder)), "--home", str(home.path)]

    assert home.cli(*words).returncode == 0
    host.reload()
    assert run(host, cmd.format(folder))["exit_code"] == 0


@pytest.mark.parametrize(("answer", "codes"), [(False, [1, 1]), ("once", [0, 1]), ("always", [0, 0])])
def test_the_approver_is_asked(home, outside, answer, codes):
    host, asked, cmd = home.host(), [], ["cat", str(outside / "a.csv")]
    first = run(host, cmd, approve=lambda approval: asked.append(approval) or answer)

    assert [first["exit_code"], run(host, cmd)["exit_code"]] == codes
    assert [(approval.kind, str(outside / "a.csv") in approval.question) for approval in asked] == [("grant", True)]


@pytest.mark.parametrize("answer", ["once", "always"])
def test_a_refused_connection_is_asked_about_too(home, answer):
    with socket.create_server(("127.0.0.1", 0)) as server:
        host, asked, address = home.host(), [], server.getsockname()
        cmd = [sys.executable, "-c", f"import socket; socket.create_connection({address})"]
        assert run(host, cmd, approve=lambda approval: asked.append(approval) or answer)["exit_code"] == 0
    assert [f":{address[1]}" in approval.question for approval in asked] == [True]


def test_a_venv_from_an_unknown_python_is_offered_that_pythons_code(home, tmp_path):
    (base := tmp_path / "python").joinpath("lib/python3.8").mkdir(parents=True)
    (base / "bin").mkdir()
    (base / "lib/python3.8/os.py").write_text("code")
    (base / "pip.conf").write_text("secret")
    (base / "bin/python").write_text(f"#!/bin/sh\ncat {base}/lib/python3.8/os.py\n")
    (base / "bin/python").chmod(0o755)
    host, answers = home.host(), iter(["always"])

    cmd = f"ln -sf {base}/bin/python python; ./python"
    assert run(host, cmd, approve=lambda approval: next(answers))["output"] == "code"
    assert host.settings.sandbox.grants["shell"].read == (f"{base}/bin", f"{base}/lib")


def test_what_is_printed_gives_nothing_by_itself(home, outside):
    home.settings("auto_enable: true")
    host, asked = home.host(), []
    commands = [
        f"cat {home.path}/settings.yaml",
        "touch script; ./script",
        "/etc/passwd",
        f"cat '{outside}/a.csv'; true",
    ]
    private, script, system, succeeded = (run(host, cmd, approve=asked.append) for cmd in commands)
    task = host.call("shell", {"command": "run", "cmd": ["cat", str(outside / "a.csv")], "background": True})
    later = host.call("shell", {"command": "output", "task_id": task["task_id"], "wait": 30}, approve=asked.append)

    assert "No grant can" in private["error"]
    assert [result["error"] for result in (script, system)] == ["The command exited with status 126."] * 2
    assert ("--read" in succeeded["note"], "--read" in later["error"], asked) == (True, True, [])


def test_native_code_in_a_cell_gets_a_remedy(home):
    body = """
    def _cmd_read(self, path: str):
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.open(path.encode(), 0) < 0:
            raise RuntimeError(f"{os.strerror(ctypes.get_errno())} (os error {ctypes.get_errno()}): {path}")
        return "opened"
    """
    home.cell("native", body, "import ctypes, os")
    file = home.write("data.csv", "1")
    host, arguments = home.host(), {"path": str(file)}

    assert f"cellhost grant native --read {file} " in host.call("native", arguments)["error"]
    assert host.call("native", arguments, approve=lambda approval: True) == {"result": "opened"}


def test_a_grant_that_can_have_no_effect_is_refused(home, monkeypatch):
    host = home.host()
    monkeypatch.chdir(home.path.parent)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
        for path, words in [("socket", "no connection"), ("/proc/self/maps", "one process")]:
            with pytest.raises(CellhostError, match=words):
                host.grant("shell", Grant(read=os.path.abspath(path)))
    assert host.settings.sandbox.grants == {}
