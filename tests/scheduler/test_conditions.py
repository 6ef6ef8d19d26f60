"""A task runs only under the plugins, the model and the limits that it was made under."""

import logging
import shutil
import sqlite3
from contextlib import closing

import pytest

from cellhost import AgentLoop, CallError, Host, hookimpl
from cellhost.testing.model import ScriptedModel, tool_call
from support import ROOT, wait_until
from support.tasks import add_witness

CREATE = tool_call("scheduler", command="create_interval", name="n", minutes=60, prompt="Report.")


class Guard:
    @hookimpl
    def cellhost_before_call(self, call):
        if call.tool == "witness":
            raise CallError("denied", "Not in this service.")


class Meter:
    @hookimpl
    def cellhost_model_replied(self):
        pass


class Listener:
    """Keeps what each run's calls are told that the person wrote."""

    def __init__(self):
        self.heard = []

    @hookimpl
    def cellhost_before_call(self, call):
        if call.parent and call.tool == "witness":
            self.heard.append(call.parent.user_text())


def by_model(agent, model, prompt="Schedule it.", **options):
    model.add(CREATE, "Scheduled.")
    return agent.run(prompt, **options).calls[0].result["task_id"]


def passes_over(scheduler, task_id):
    """Whether this host's ticker leaves a due task alone. It takes the task that has waited longest first."""
    scheduler("run_now", task_id=task_id)
    scheduler("run_now", task_id=(later := scheduler.hourly()))
    scheduler.finished(later)
    return scheduler.runs(task_id) == []


def test_a_task_waits_for_a_host_with_its_plugins(open_scheduler, home, model, caplog):
    add_witness(home)
    service, bare = open_scheduler(running=False, plugins=[Guard()]), open_scheduler()
    task_id = service.hourly()

    assert passes_over(bare, task_id)
    reason = bare("list")["tasks"][0]["waiting"]
    assert ("plugin Guard" in reason, "start_background" in reason) == (True, True)
    assert bare.task(task_id)["waiting"] == bare("run_now", task_id=task_id)["waiting"] == reason
    assert sum("waits for another host" in record.getMessage() for record in caplog.records) == 1
    assert "waiting" not in service.task(task_id)

    model.add(tool_call("witness", command="look"))
    service.host.start_background()
    assert service.finished(task_id)[0]["status"] == "ok"
    assert model.results[-1]["error"] == "Not in this service."


def test_plugins_that_only_listen_and_plugins_added_since_hold_nothing_up(open_scheduler):
    from cellhost.telemetry import OpenTelemetry

    task_id = open_scheduler(running=False, plugins=[Meter(), OpenTelemetry()]).hourly()
    other = open_scheduler(plugins=[Guard()])
    other("run_now", task_id=task_id)
    assert other.finished(task_id)[0]["status"] == "ok"


def test_a_run_has_the_model_prompt_options_and_limits_of_the_run_that_made_it(open_scheduler, model):
    maker = open_scheduler(running=False)
    agent = AgentLoop(maker.host, "small", system_prompt="Be brief.", request_options={"temperature": 0})
    task_id = by_model(agent, model, max_steps=2)
    model.add(*[tool_call("scheduler", command="list")] * 2)

    other = open_scheduler()
    other("run_now", task_id=task_id)

    assert "max_steps" in other.finished(task_id)[0]["error"]
    request = model.requests[-1]
    assert (len(model.requests), request["model"], request["temperature"]) == (4, "small", 0)
    assert request["messages"][0]["content"].startswith("Be brief.")


def test_what_came_from_the_settings_follows_them(home, model):
    home.settings(f"model: {{name: old, base_url: '{model.base_url}'}}")
    task_id = by_model(AgentLoop(home.host()), model)
    with ScriptedModel(then="Moved.") as moved:
        home.settings(f"model: {{name: new, base_url: '{moved.base_url}'}}")
        (host := home.host()).start_background()
        host.call("scheduler", {"command": "run_now", "task_id": task_id})
        assert wait_until(lambda: moved.requests)[0]["model"] == "new"


def test_a_task_never_goes_to_another_server(open_scheduler, model):
    service, bare = open_scheduler(running=False), open_scheduler()
    with ScriptedModel(then="Private.") as own:
        agent = AgentLoop(service.host, client=own.client())
        task_id = by_model(agent, own)

        assert passes_over(bare, task_id)
        assert own.base_url.rstrip("/") in bare.task(task_id)["waiting"]
        service.host.start_background(agent)
        assert service.finished(task_id)[0]["result"] == "Private."
        bare.host.close()
        service("run_now", task_id=(direct := service.hourly()))
        assert service.finished(direct)[0]["result"] == "Done."


def test_a_host_with_no_model_leaves_the_task_to_one_that_has(open_scheduler, model, monkeypatch):
    task_id = by_model(AgentLoop(open_scheduler(running=False).host), model)
    for name in model.env:
        monkeypatch.delenv(name)
    assert "OPENAI_API_KEY" in open_scheduler(running=False).task(task_id)["waiting"]


def test_headers_arent_stored_and_come_from_the_programs_loop(open_scheduler, home, model):
    service = open_scheduler(running=False)
    agent = AgentLoop(service.host, request_options={"extra_headers": {"X-Team": "key-of-the-team"}, "seed": 7})
    task_id = by_model(agent, model)

    assert "headers" in service.task(task_id)["waiting"]
    assert not any(b"key-of-the-team" in path.read_bytes() for path in home.path.rglob("tasks.db*"))
    service.host.start_background(agent)
    service("run_now", task_id=task_id)
    assert (service.finished(task_id)[0]["status"], model.requests[-1]["seed"]) == ("ok", 7)


def test_a_run_knows_the_hosts_that_the_person_named_and_no_more(open_scheduler, home, model):
    add_witness(home)
    scheduler = open_scheduler(plugins=[listener := Listener()])
    said = "I'm ann@mail.example. Hourly, use $digest on news.example and https://shop.example:8443/a?key=1. Thanks."
    for task_id in (by_model(AgentLoop(scheduler.host), model, said), scheduler.hourly("Read mine.example now.")):
        model.add(tool_call("witness", command="look"))
        scheduler("run_now", task_id=task_id)
        scheduler.finished(task_id)
    assert listener.heard == ["$digest https://news.example https://shop.example:8443", "Read mine.example now."]


def test_one_reply_cant_make_more_tasks_than_the_cap(open_scheduler, model):
    scheduler = open_scheduler(running=False)
    model.add([tool_call("scheduler", command="create_interval", name="n", minutes=1, prompt="p") for _ in range(50)])
    refusals = [call.result for call in AgentLoop(scheduler.host).run("Go.").calls if not call.result["success"]]

    assert (scheduler("list")["count"], len(refusals)) == (20, 30)
    assert "cells.scheduler.max_tasks" in refusals[0]["error"]
    assert scheduler.by(platform_context={"user_id": "bob"}).hourly()
    assert open_scheduler(running=False, config="max_tasks: 21").hourly()


@pytest.fixture
def format_1(home):
    shutil.copytree(ROOT / "tests/durability/format-1/data", home.path / ".cellhost/data")
    return home.path / ".cellhost/data/builtin/scheduler/tasks.db"


def rows(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute("SELECT * FROM tasks")]


def test_a_task_of_format_1_opens_whole_and_keeps_running(format_1, open_scheduler, home, clock, model):
    add_witness(home)
    [before] = rows(format_1)
    clock.now = before["next_run"] - 600
    scheduler = open_scheduler(plugins=[listener := Listener()])
    assert before.items() <= rows(format_1)[0].items()
    assert scheduler.task("t0001")["next_run"] == "2027-01-02 18:00"

    model.add(tool_call("witness", command="look"))
    clock.now += 600
    assert (scheduler.finished("t0001")[0]["status"], listener.heard) == ("ok", ["Sum up the day."])


def test_a_migration_that_fails_midway_leaves_format_1_as_it_was(format_1, home):
    before = rows(format_1)
    with closing(sqlite3.connect(format_1)) as connection:
        connection.execute("CREATE INDEX tasks_requested ON tasks (name)")  # The migration's last step makes this.
        assert not home.host().call("scheduler", {"command": "list"})["success"]
        assert rows(format_1) == before
        connection.execute("DROP INDEX tasks_requested")
    assert home.host().call("scheduler", {"command": "list"})["count"] == 1


def test_the_tasks_that_a_clone_carries_dont_run(format_1, home, model, clock, monkeypatch, caplog):
    monkeypatch.chdir(home.path)
    caplog.set_level(logging.INFO, "cellhost.cells.scheduler")
    with clock.drive(Host(watch=False)) as host:
        host.start_background()
        mine = host.call("scheduler", {"command": "create_interval", "name": "mine", "minutes": 60, "prompt": "Hi."})
        host.call("scheduler", {"command": "run_now", "task_id": mine["task_id"]})
        wait_until(lambda: "mine: ok" in caplog.text)
        assert [task["name"] for task in host.call("scheduler", {"command": "list"})["tasks"]] == ["mine"]
    assert (len(model.requests), rows(format_1)[0]["run_count"]) == (1, 0)
