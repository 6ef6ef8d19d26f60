"""The default sandbox passes the suite on every kernel, and the suite notices a sandbox that doesn't confine."""

import json
import os

import pytest

from cellhost.testing.conformance import CHECKS, FLOOD_CHECKS, NAMESPACE_CHECKS, Bench
from support.confine import OLDER_ABIS, UNSHARE, WITHOUT_NAMESPACES, as_ordinary_user, filtered, under_filter


@pytest.fixture(scope="module", params=["", *(f"support.confine:Abi{abi}" for abi in OLDER_ABIS)])
def bench(request):
    with Bench(plugin=request.param) as bench:
        yield bench


@pytest.mark.parametrize("check", CHECKS, ids=str)
def test_the_policy_holds(bench, check):
    check(bench)


@pytest.mark.parametrize("check", NAMESPACE_CHECKS, ids=str)
def test_a_cell_has_things_of_its_own(namespaces, bench, check):
    check(bench)


@pytest.fixture(scope="module")
def unconfined():
    with Bench("process") as bench:
        yield bench


# Those that a plain subprocess passes, and those that it would fail only after a long wait.
NOT_ABOUT_THE_KERNEL = {
    *(
        "own_files",
        "lasting_home",
        "metadata_inside",
        "descriptors",
        "file_grants",
        "network_grant",
        "secret_grant",
        "environment",
        "ordinary_work",
    ),
    *("memory", "crash", "stopping", "death_of_the_host", "inspecting_itself", "programs_inspecting_themselves"),
}


@pytest.mark.parametrize("check", [check for check in CHECKS if check.name not in NOT_ABOUT_THE_KERNEL], ids=str)
def test_an_unconfined_worker_fails(unconfined, check):
    with pytest.raises(AssertionError, match=r"reached|made a file|changed|It could"):
        check(unconfined)


@pytest.mark.parametrize("check", NAMESPACE_CHECKS, ids=str)
def test_an_unconfined_worker_has_nothing_of_its_own(unconfined, check):
    with pytest.raises(AssertionError, match=r"it sees|the host's|Address already in use"):
        check(unconfined)


def test_doctor_tries_every_check_and_all_hold_without_namespaces(home):
    finished = under_filter(WITHOUT_NAMESPACES, "-m", "cellhost", "--home", home.path, "doctor", "--json")
    report = json.loads(finished.stdout)
    assert (finished.returncode, report["ok"], report["backend"]) == (0, True, "auto"), report
    assert not report["namespaces"]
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


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
@pytest.mark.parametrize("refused", [[], WITHOUT_NAMESPACES], ids=["namespaces", "no-namespaces"])
def test_the_policy_holds_for_an_ordinary_user(refused):
    finished = as_ordinary_user(*filtered(refused), "-m", "cellhost", "doctor", "--json")
    report = json.loads(finished.stdout or pytest.fail(finished.stderr))
    assert [check for check in report["checks"] if not check["holds"]] == []
    can_mount = as_ordinary_user("-c", f"import os; os.execvp('unshare', {UNSHARE})").returncode == 0
    assert (report["ok"], report["namespaces"]) == (True, can_mount and not refused)
