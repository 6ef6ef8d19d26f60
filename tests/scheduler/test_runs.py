import json
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest

from cellhost.testing.model import Refusal, tool_call
from support import cell_source, wait_until
from support.tasks import add_witness, offered, prompt_of

ALICE = {"platform": "telegram", "user_id": 1, "msg_id": "m1"}


@pytest.fixture
def gate(model):
    """Holds the model's next reply until it is set."""
    gate = threading.Event()
    model.add(lambda request: gate.wait(60) and "At last.")
    yield gate
    gate.set()


def test_a_run_has_its_creators_session_context_and_tools_and_no_approver(open_scheduler, home, model, clock):
    add_witness(home)
    asked = []
    scheduler = open_scheduler(approve=lambda approval: asked.append(approval) or True)
    task_id = scheduler.by(session_id="s1", platform_context=ALICE, allowed_tools=["scheduler", "witness"]).hourly()
    calls = [tool_call("witness", command="look"), tool_call("witness", command="wipe")]
    model.add([*calls, tool_call("skill_manager", command="list")], "All quiet.")
    clock.now += 3600
    [run] = scheduler.finished(task_id)
    assert (run["status"], run["result"]) == ("ok", "All quiet.")
    assert (prompt_of(model.requests[0]), sorted(offered(model.requests[0]))) == ("Report.", ["scheduler", "witness"])
    looked, wiped, other = model.results
    assert looked == {"session_id": "s1", "platform_context": ALICE}
    assert (wiped["error_type"], other["error_type"], asked) == ("denied", "denied", [])
    assert "scheduled task" in wiped["error"]


def test_nobody_borrows_rights_through_anothers_task(open_scheduler):
    owner = open_scheduler(running=False)
    narrow = owner.by(allowed_tools=["scheduler"])
    wide = owner.by(allowed_tools=["scheduler", "shell"])
    alice, bob = owner.by(platform_context=ALICE), owner.by(platform_context=ALICE | {"user_id": 2})
    in_group = owner.by(platform_context=ALICE | {"group_id": 9})
    guests = [owner.by(allowed_tools=["scheduler"], session_id=name) for name in ("s1", "s2")]
    tenants = [owner.by(platform_context={"platform": "web", "tenant": name}) for name in "ab"]
    tasks = {caller: caller.hourly() for caller in (owner, narrow, wide, alice, bob, in_group, *guests, *tenants)}
    for caller, own in tasks.items():
        allowed = {owner: list(tasks.values()), wide: [tasks[narrow], own]}.get(caller, [own])
        assert [task["id"] for task in caller("list")["tasks"]] == allowed
        for task_id in set(tasks.values()) - set(allowed):
            for command in ("run_now", "enable", "disable", "delete", "history"):
                assert caller(command, task_id=task_id)["error_type"] == "denied"
    later = owner.by(session_id="new", platform_context=ALICE | {"user_id": "1", "msg_id": "m2"})
    assert later("run_now", task_id=tasks[alice])["success"]


def test_run_now_by_a_wider_caller_keeps_the_tasks_rights_and_schedule(scheduler, model):
    task_id = scheduler.by(allowed_tools=["scheduler"]).hourly()
    scheduler("run_now", task_id=task_id)
    scheduler.finished(task_id)
    assert offered(model.requests[0]) == ["scheduler"]
    assert scheduler.task(task_id)["next_run"] == "2027-01-04 13:00"


def test_hosts_that_share_a_home_run_each_due_time_once(open_scheduler, model, clock):
    hosts = [open_scheduler() for _ in range(3)]
    creator = open_scheduler(running=False)
    task_ids = [creator.hourly(f"job {number}") for number in range(8)]
    assert hosts[0]("list")["count"] == 8
    for hour in (1, 2, 3):
        clock.now += 3600
        assert [len(creator.finished(task_id, hour)) for task_id in task_ids] == [hour] * 8
    assert sorted(map(prompt_of, model.requests)) == sorted([f"job {number}" for number in range(8)] * 3)
    assert {run["status"] for task_id in task_ids for run in creator.runs(task_id)} == {"ok"}


def test_disabled_and_deleted_tasks_dont_run_and_enabling_skips_the_past(scheduler, model, clock):
    paused, deleted, kept = (scheduler.hourly(prompt) for prompt in ("paused", "deleted", "kept"))
    scheduler("disable", task_id=paused)
    scheduler("delete", task_id=deleted)
    clock.set("2027-01-04 15:30Z")
    scheduler.finished(kept)
    assert (list(map(prompt_of, model.requests)), scheduler.task(paused)["enabled"]) == (["kept"], False)
    scheduler("enable", task_id=paused)
    scheduler("enable", task_id=kept)
    assert [task["next_run"][-5:] for task in scheduler("list")["tasks"]] == ["16:30", "16:00"]
    assert "no task" in scheduler("run_now", task_id=deleted)["error"]


def test_ids_are_never_reused_and_the_list_has_pages(scheduler):
    scheduler("delete", task_id=scheduler.hourly())
    assert [scheduler.hourly() for _ in range(3)] == ["t0002", "t0003", "t0004"]
    first = scheduler("list", limit=2)
    assert (first["count"], len(first["tasks"])) == (3, 2)
    assert [task["id"] for task in scheduler("list", offset=first["next_offset"])["tasks"]] == ["t0004"]


def test_a_failed_run_is_recorded_and_the_next_goes_ahead(scheduler, model, clock):
    task_id = scheduler.hourly()
    model.add(Refusal(400, "No such thing."))
    for count in (1, 2):
        clock.now += 3600
        runs = scheduler.finished(task_id, count)
    assert [run["status"] for run in runs] == ["failed", "ok"]
    assert "No such thing." in runs[0]["error"]


def test_a_slow_run_holds_up_only_its_own_task_and_conversation(open_scheduler, model, clock, gate):
    scheduler, _ = open_scheduler(), open_scheduler()
    slow, sibling = (scheduler.by(session_id="s1").hourly() for _ in range(2))
    other = scheduler.hourly()
    scheduler("run_now", task_id=slow)
    wait_until(lambda: model.requests)
    clock.now += 3600
    scheduler.finished(other)
    assert ([run["status"] for run in scheduler.runs(slow)], scheduler.runs(sibling)) == (["running"], [])
    gate.set()
    assert [run["result"] for run in scheduler.finished(slow, 2)] == ["At last.", "Done."]
    scheduler.finished(sibling)


def test_a_run_is_stopped_at_its_timeout(open_scheduler, gate):
    scheduler = open_scheduler(config="timeout: 0.2")
    scheduler("run_now", task_id=(task_id := scheduler.hourly()))
    assert "over 0.2 s" in scheduler.finished(task_id)[0]["error"]


def test_closing_the_host_interrupts_a_run(open_scheduler, model, gate):
    scheduler = open_scheduler()
    scheduler("run_now", task_id=(task_id := scheduler.hourly()))
    wait_until(lambda: model.requests)
    scheduler.host.close()
    assert open_scheduler(running=False).finished(task_id)[0]["status"] == "interrupted"


def test_a_wrong_setting_is_named(home):
    home.settings("cells:\n  scheduler: {max_parallel: 0}")
    [error] = home.host().errors()
    assert "cells.scheduler" in error.message
    assert "max_parallel" in error.message


@pytest.fixture
def start(home, model):
    """Starts `cellhost scheduler`."""

    def start():
        command = [sys.executable, "-m", "cellhost", "--home", home.path, "scheduler"]
        process = exits.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        exits.callback(process.kill)
        return process

    with ExitStack() as exits:
        yield start


def test_the_command_runs_tasks_and_a_kill_loses_none(home, model, gate, start):
    home.settings("require_approval: [scheduler.list]")
    host = home.host()

    def call(command, **arguments):
        return host.call("scheduler", {"command": command, **arguments})

    def statuses():
        return [run["status"] for run in call("history", task_id="t0001")["runs"]]

    first = start()
    call("create_interval", name="hourly", minutes=60, prompt="Report.")
    call("run_now", task_id="t0001")
    wait_until(lambda: model.requests, 60)
    call("run_now", task_id="t0001")
    assert statuses() == ["running"]
    first.kill()
    first.wait()

    second = start()
    assert second.stdout.readline().endswith("t0001 hourly: started.\n")
    assert second.stdout.readline().endswith("t0001 hourly: ok. Done.\n")
    assert (statuses(), len(model.requests)) == (["ok", "interrupted"], 2)
    second.send_signal(signal.SIGTERM)
    assert second.wait(30) == 0
    assert not list(home.path.rglob("run-*.lock"))


FORKING_HOST = """
import os, sys
from cellhost import Host

host = Host(sys.argv[1], watch=False)
host.start_background()
sys.stdin.readline()
if not (child := os.fork()):
    print(host.call("scheduler", {"command": "history", "task_id": "t0001"})["runs"][0]["status"], flush=True)
    if sys.argv[2] == "stays":
        sys.stdin.read()
    host.close()
    sys.exit()
os.waitpid(child, 0)
print("left", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("child", ["stays", "leaves"])
def test_a_fork_neither_ends_its_parents_run_nor_keeps_a_killed_one_alive(open_scheduler, home, model, gate, child):
    scheduler = open_scheduler(running=False)
    scheduler("run_now", task_id=(task_id := scheduler.hourly()))
    command = [sys.executable, "-c", FORKING_HOST, home.path, child]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as parent:
        try:
            wait_until(lambda: model.requests, 60)
            print(file=parent.stdin, flush=True)
            assert parent.stdout.readline() == "running\n"
            assert child == "stays" or parent.stdout.readline() == "left\n"
            assert [run["status"] for run in scheduler.runs(task_id)] == ["running"]
        finally:
            parent.kill()
        assert [run["status"] for run in scheduler.finished(task_id)] == ["interrupted"]


def test_tasks_run_after_the_state_is_deleted_under_the_host(scheduler, home):
    scheduler.hourly()
    shutil.rmtree(home.path / ".cellhost")
    scheduler("run_now", task_id=(task_id := scheduler.hourly()))
    assert scheduler.finished(task_id)[0]["status"] == "ok"


def test_a_run_that_writes_a_cell_asks_nobody_at_the_host_to_install_for_it(open_scheduler, home, model):
    asked = []
    scheduler = open_scheduler(watch=True, approve=lambda approval: asked.append(approval) or False)
    header = '# /// script\n# dependencies = ["absent-package"]\n# ///'
    code = cell_source("needy", "def _cmd_go(self):\n    return {}", header)
    model.add(tool_call("file", command="write", path="components/needy.py", content=code))
    scheduler("run_now", task_id=(task_id := scheduler.hourly()))
    scheduler.finished(task_id)
    home.cell("later", "def _cmd_go(self):\n    return {}")
    wait_until(lambda: "later" in scheduler.host.cells())  # The watcher has seen both saves.

    assert "install needy" in json.dumps(model.results)
    assert asked == []


def test_the_command_says_when_the_scheduler_is_disabled(home):
    home.settings("disabled_components: [scheduler]")
    process = home.cli("scheduler")
    assert (process.returncode, "disabled_components" in process.stderr) == (1, True)


@pytest.mark.parametrize("by_sub_agent", [False, True])
def test_a_run_can_stop_tasks_but_start_none(scheduler, model, by_sub_agent):
    tools = ["scheduler", "sub_agent"]
    task_id = scheduler.by(allowed_tools=tools).hourly()
    if by_sub_agent:
        model.add(tool_call("sub_agent", command="parallel", tasks=[{"task": "Again.", "tools": tools}]))
    model.add(
        tool_call("scheduler", command="disable", task_id=task_id),
        [
            tool_call("scheduler", command="run_now", task_id=task_id),
            tool_call("scheduler", command="create_interval", name="copy", minutes=1, prompt="Report."),
        ],
    )
    scheduler("run_now", task_id=task_id)
    scheduler.finished(task_id)
    replies = [json.loads(message["content"]) for message in model.requests[2 + by_sub_agent]["messages"][-2:]]
    assert [reply["error_type"] for reply in replies] == ["denied", "denied"]
    assert [(task["enabled"], task["run_count"]) for task in scheduler("list")["tasks"]] == [(False, 1)]
    assert scheduler("run_now", task_id=task_id)["success"]


def test_a_sub_agents_task_belongs_to_its_parents_conversation(open_scheduler, model):
    owner = open_scheduler(running=False)
    tools = ["scheduler", "sub_agent"]
    model.add(tool_call("scheduler", command="create_interval", name="n", minutes=60, prompt="p"))
    tasks = [{"task": "Schedule it.", "tools": ["scheduler"]}]
    assert owner.host.call("sub_agent", {"tasks": tasks}, session_id="s1", allowed_tools=tools)["success"]
    counts = [owner.by(session_id=name, allowed_tools=tools)("list")["count"] for name in ("s1", "s2", None)]
    assert counts == [1, 0, 0]


def test_a_run_that_ends_while_another_host_looks_at_its_lock(open_scheduler, model, clock, monkeypatch):
    may_answer = threading.Event()
    model.add(lambda request: may_answer.wait(20) and "Done.")
    runner, onlooker = open_scheduler(), open_scheduler(running=False)
    task_id = runner.hourly()
    assert onlooker.runs(task_id) == []
    clock.now += 3600
    wait_until(lambda: model.requests)

    def vanished(*_, **__):
        raise FileNotFoundError

    with monkeypatch.context() as patch:
        patch.setattr("filelock.FileLock.acquire", vanished)
        assert [run["status"] for run in onlooker.runs(task_id)] == ["running"]
    may_answer.set()
    assert [run["status"] for run in onlooker.finished(task_id)] == ["ok"]
