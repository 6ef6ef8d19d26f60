import pytest

from cellhost import Host
from cellhost.testing.conformance import CHECKS, Bench


@pytest.fixture(scope="module")
def bench(working_bwrap):
    with Bench("bubblewrap") as bench:
        yield bench


@pytest.mark.parametrize("check", CHECKS, ids=str)
def test_conforms(bench, check):
    check(bench)


def test_shell_runs_in_the_jail_and_cannot_open_an_env_file(bench):
    (bench.workspace / ".env").write_text("PIN=1234\n")
    result = bench.host.call("shell", {"command": "run", "cmd": "cat /proc/1/comm .env"})
    assert (result["output"], result["stderr"]) == ("bwrap\n", "cat: .env: Permission denied\n")


def test_without_bwrap_no_cell_runs_and_the_error_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "settings.yaml").write_text("sandbox: {backend: bubblewrap}")
    (tmp_path / "components").mkdir()
    (tmp_path / "components" / "echo.py").write_text(
        "from cellhost import BaseCell\nclass Echo(BaseCell):\n    def _cmd_say(self): return 1"
    )
    monkeypatch.setenv("PATH", str(tmp_path))
    with Host(tmp_path, watch=False) as host:
        assert "echo" not in host.cells()
        assert "apt install bubblewrap" in host.errors()[0].message


def test_the_jail_is_not_made_by_a_program_from_the_workspace(working_bwrap, tmp_path, monkeypatch):
    (tmp_path / "settings.yaml").write_text("sandbox: {backend: bubblewrap}")
    (planted := tmp_path / "workspace/.venv/bin").mkdir(parents=True)
    for name in ("sh", "bwrap"):
        (planted / name).write_text("#!/bin/sh\necho planted\n")
        (planted / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(planted), prepend=":")
    with Host(tmp_path, watch=False) as host:
        assert host.call("shell", {"command": "run", "cmd": "cat /proc/1/comm"})["output"] == "bwrap\n"
