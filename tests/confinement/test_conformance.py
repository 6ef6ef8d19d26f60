"""The default sandbox passes the suite on every kernel, and the suite notices a sandbox that doesn't confine."""

import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from cellhost.testing.conformance import CHECKS, FLOOD_CHECKS, Bench
from support.confine import OLDER_ABIS


@pytest.fixture(scope="module", params=["", *(f"support.confine:Abi{abi}" for abi in OLDER_ABIS)])
def bench(request):
    with Bench(plugin=request.param) as bench:
        yield bench


@pytest.mark.parametrize("check", CHECKS, ids=str)
def test_the_policy_holds(bench, check):
    check(bench)


@pytest.fixture(scope="module")
def unconfined():
    with Bench("process") as bench:
        yield bench


# Those that a plain subprocess passes, and those that it would fail only after a long wait.
NOT_ABOUT_THE_KERNEL = {
    *("own_files", "metadata_inside", "descriptors", "file_grants", "network_grant", "environment", "ordinary_work"),
    *("memory", "crash", "stopping", "death_of_the_host"),
}


@pytest.mark.parametrize("check", [check for check in CHECKS if check.name not in NOT_ABOUT_THE_KERNEL], ids=str)
def test_an_unconfined_worker_fails(unconfined, check):
    with pytest.raises(AssertionError, match=r"reached|made a file|changed|It could"):
        check(unconfined)


def test_doctor_tries_every_check_and_all_hold_without_namespaces(home):
    finished = under_filter(["unshare", "setns", "mount"], "-m", "cellhost", "--home", home.path, "doctor", "--json")
    report = json.loads(finished.stdout)
    assert (finished.returncode, report["ok"], report["backend"]) == (0, True, "auto"), report
    assert [check["name"] for check in report["checks"]] == [check.name for check in CHECKS + FLOOD_CHECKS]
    assert not os.listdir(home.path)


def test_doctor_says_that_the_process_backend_confines_nothing(home):
    home.settings("sandbox: {backend: process}")
    finished = home.cli("doctor")
    assert finished.returncode == 1
    assert "confines nothing" in finished.stdout


def test_doctor_names_a_backend_that_no_plugin_gives(home):
    finished = home.cli("doctor", "--backend", "moat")
    assert finished.returncode == 1
    assert "No plugin gave a sandbox for the backend 'moat'" in finished.stdout


def under_filter(refused, *arguments):
    """Run Python with some system calls missing, as on a kernel or in a container that lacks them."""
    code = f"""
import errno, os, sys
from cellhost.worker.linux import kernel, seccomp
kernel.prctl(kernel.SET_NO_NEW_PRIVS, 1)
seccomp.install(seccomp.assemble({{name: [((), seccomp.fail(errno.ENOSYS))] for name in {refused!r}}}))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, input="")


def test_without_landlock_doctor_says_what_to_choose_and_no_cell_runs(home):
    home.cell("echo", "def _cmd_say(self): return 1", header=f"open({str(home.path / 'ran')!r}, 'w')")
    command = ("-m", "cellhost", "--home", str(home.path))
    doctor = under_filter(["landlock_create_ruleset"], *command, "doctor")
    assert doctor.returncode == 1
    assert "no Landlock" in doctor.stdout
    assert "`process`" in doctor.stdout
    call = under_filter(["landlock_create_ruleset"], *command, "call", "echo")
    assert call.returncode == 1
    assert "no Landlock" in call.stdout + call.stderr
    assert not (home.path / "ran").exists()


def test_a_worker_that_cannot_confine_itself_runs_nothing(home):
    home.cell("echo", "def _cmd_say(self): return 1", header=f"open({str(home.path / 'ran')!r}, 'w')")
    call = under_filter(["landlock_restrict_self"], "-m", "cellhost", "--home", str(home.path), "call", "echo")
    assert "couldn't confine itself" in call.stdout + call.stderr
    assert not (home.path / "ran").exists()


ALL_CHECKS = """
import os
from cellhost.testing.conformance import CHECKS, Bench
with Bench() as bench:
    for check in CHECKS:
        check(bench)
print(os.geteuid(), len(CHECKS))
"""


def within_anyones_reach(paths):
    """A command prefix under which these paths show, though they lie in a folder that only its owner may enter.

    Such a folder is replaced by an empty one in a private mount namespace, so nothing else of it shows.
    """
    shut, shown = set(), []
    for path in sorted({Path(path).resolve() for path in paths if os.path.exists(path)}):
        if closed := [folder for folder in path.parents if not folder.stat().st_mode & stat.S_IXOTH]:
            shut.add(closed[-1])
            shown += ["--dir", path, "--ro-bind", path, path]
    if not shut:
        return []
    covers = [word for folder in shut for word in ("--tmpfs", folder)]
    prefix = ["bwrap", "--dev-bind", "/", "/", *covers, *shown, "--cap-add", "ALL"]
    if not shutil.which("bwrap") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("an ordinary user can't reach this Python, and bwrap isn't there to show it")
    return prefix


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
def test_the_policy_holds_for_an_ordinary_user():
    prefix = within_anyones_reach([sys.prefix, sys.base_prefix, *filter(None, sys.path)])
    become = ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups", "--inh-caps=-all"]
    finished = subprocess.run(
        [*prefix, *become, sys.executable, "-c", ALL_CHECKS],
        env={"PATH": os.defpath, "HOME": "/nonexistent"},
        cwd="/",
        capture_output=True,
        text=True,
    )
    assert finished.stdout == f"54321 {len(CHECKS)}\n", finished.stderr
