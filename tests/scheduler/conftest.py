import pytest

from cellhost.testing.model import ScriptedModel
from support import wait_until
from support.built_ins import only_built_ins
from support.tasks import Clock

_built_ins = only_built_ins("_skills", "scheduler", "skill_manager.py", "sub_agent.py")


class Scheduler:
    """One host's scheduler, as a caller with these options sees it."""

    def __init__(self, host, **options):
        self.host = host
        self._options = options

    def __call__(self, command, **arguments):
        return self.host.call("scheduler", {"command": command, **arguments}, **self._options)

    def by(self, **options):
        return Scheduler(self.host, **options)

    def hourly(self, prompt="Report."):
        return self("create_interval", name="hourly", minutes=60, prompt=prompt)["task_id"]

    def task(self, task_id):
        return self("history", task_id=task_id)["task"]

    def runs(self, task_id):
        return self("history", task_id=task_id, limit=1000)["runs"][::-1]

    def finished(self, task_id, count=1):
        """Wait for this many runs to end, and give them all, oldest first."""
        wait_until(lambda: sum(run["status"] != "running" for run in self.runs(task_id)) >= count)
        return self.runs(task_id)


@pytest.fixture
def model(monkeypatch):
    with ScriptedModel(then="Done.") as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        yield model


@pytest.fixture
def clock():
    return Clock("2027-01-04 12:00Z")  # A Monday.


@pytest.fixture
def open_scheduler(model, home, clock):
    def open_scheduler(running=True, config="", **options):
        home.settings(f"cells:\n  scheduler: {{timezone: UTC, poll_seconds: 0.01, {config}}}")
        host = clock.drive(home.host(**options))
        if running:
            host.start_background()
        return Scheduler(host)

    return open_scheduler


@pytest.fixture
def scheduler(open_scheduler):
    return open_scheduler()
