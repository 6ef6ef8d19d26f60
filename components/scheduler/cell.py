"""The scheduler's commands, and what it means to run a task."""

import re
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Annotated, Any, NoReturn
from weakref import WeakSet

from msgspec import Meta

from cellhost import Approval, BaseCell, CallError, Cancellation, CellhostError, HostApi
from cellhost.toolkit.config import read_config
from cellhost.toolkit.rights import Rights

from .conditions import Conditions, Loops
from .schedule import Schedule, five_fields, hour_and_minute, zone_name
from .store import MAX_TASKS, Outcome, Store, Task
from .ticker import RunSettings, Ticker

_DAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_KEPT_CHARACTERS = 20_000
_NOT_RUNNING = " Tasks run while `cellhost chat`, `cellhost serve` or `cellhost scheduler` does."

Name = Annotated[str, Meta(min_length=1, max_length=200), "A short name for the task."]
Prompt = Annotated[str, Meta(min_length=1, max_length=100_000), "What to do at each run, without the timing."]
ClockTime = Annotated[str, "HH:MM on a 24-hour clock."]
Timezone = Annotated[str, "A zone such as Europe/Berlin. By default, the user's."]
TaskId = Annotated[str, "As in t0001."]
Weekday = Annotated[int, Meta(ge=0, le=6)]
Limit = Annotated[int, Meta(ge=1, le=1000), "How many to give."]


class _Config(RunSettings, frozen=True, forbid_unknown_fields=True):
    timezone: str = ""
    max_tasks: Annotated[int, Meta(ge=1, le=MAX_TASKS)] = 20


class Scheduler(BaseCell):
    """Runs a prompt on a schedule, in this conversation and with your tools. Nobody is there to approve anything."""

    cell_name = "scheduler"
    clock: Callable[[], float] = staticmethod(time.time)

    def on_load(self) -> None:
        self._config = read_config(self, _Config)
        self._store = Store(self.data_dir, lambda: self.clock())
        # A loop shares its conversations with the loops beneath it, so they mark a run's calls at any depth.
        self._runs: WeakSet[object] = WeakSet()
        self._ticker = Ticker(self._store, self.data_dir, self._config)

    def on_unload(self) -> None:
        self._store.close()

    def run_in_background(self) -> None:
        call = self.current_call()
        self._loops.lender = call.parent
        self._ticker.run(partial(self._perform, call.host), self._loops.obstacle, call.cancellation)

    def _cmd_create_interval(
        self, name: Name, minutes: Annotated[float, Meta(ge=1, le=5_000_000)], prompt: Prompt
    ) -> dict[str, Any]:
        """Run a prompt every so many minutes.

        Args:
            minutes: The time between runs, and before the first.
        """
        return self._create(name, prompt, Schedule("interval", self._zone(""), minutes=minutes))

    def _cmd_create_daily(self, name: Name, time: ClockTime, prompt: Prompt, timezone: Timezone = "") -> dict[str, Any]:
        """Run a prompt every day."""
        hour, minute = hour_and_minute(time)
        schedule = Schedule("daily", self._zone(timezone), cron=f"{minute} {hour} * * *")
        return self._create(name, prompt, schedule) | {"time": f"{hour:02}:{minute:02}"}

    def _cmd_create_weekly(
        self,
        name: Name,
        weekday: Weekday | Annotated[list[Weekday], Meta(min_length=1)],
        time: ClockTime,
        prompt: Prompt,
        timezone: Timezone = "",
    ) -> dict[str, Any]:
        """Run a prompt on some days of each week.

        Args:
            weekday: 0 (Monday) to 6 (Sunday), or a list of those.
        """
        hour, minute = hour_and_minute(time)
        days = [_DAY_NAMES[day] for day in sorted({weekday} if isinstance(weekday, int) else set(weekday))]
        cron = f"{minute} {hour} * * {','.join(day[:3] for day in days)}"
        created = self._create(name, prompt, Schedule("weekly", self._zone(timezone), cron=cron))
        return created | {"time": f"{hour:02}:{minute:02}", "weekdays": days}

    def _cmd_create_cron(
        self, name: Name, cron: Annotated[str, Meta(max_length=500)], prompt: Prompt, timezone: Timezone = ""
    ) -> dict[str, Any]:
        """Run a prompt as a cron expression says.

        Args:
            cron: Minute, hour, day of month, month and day of week (0 or 7 is Sunday), as in "30 8 * * 1-5".
        """
        return self._create(name, prompt, Schedule("cron", self._zone(timezone), cron=five_fields(cron)))

    def _cmd_list(self, limit: Limit = 100, offset: Annotated[int, Meta(ge=0)] = 0) -> dict[str, Any]:
        """List your tasks, oldest first.

        Args:
            offset: How many to pass over.
        """
        self._ticker.bring_up_to_date()
        tasks, count = self._store.covered_by(Rights.of(self.current_call()), limit, offset)
        more = {"next_offset": offset + limit} if offset + limit < count else {}
        return {"success": True, "count": count, "tasks": [self._summary(task) for task in tasks]} | more

    def _cmd_history(self, task_id: TaskId, limit: Limit = 10) -> dict[str, Any]:
        """Show a task's prompt, and its latest runs with their results."""
        self._ticker.bring_up_to_date()
        task = self._find(task_id)
        runs = [
            {key: task.schedule.show(run[key]) for key in ("due", "started", "finished")}
            | {key: run[key] for key in ("status", "result", "error")}
            for run in self._store.runs_of(task, limit)
        ]
        return {"success": True, "task": self._summary(task), "prompt": task.prompt, "runs": runs}

    def _cmd_delete(self, task_id: TaskId) -> dict[str, Any]:
        """Delete a task and its history."""
        self._store.delete(task := self._find(task_id))
        return {"success": True, "message": f"Deleted {task.id}."}

    def _cmd_enable(self, task_id: TaskId) -> dict[str, Any]:
        """Resume a task from its next due time."""
        self._store.enable(task := self._find(task_id), self.clock())
        return self._acknowledge(task, f"Enabled {task.id}.")

    def _cmd_disable(self, task_id: TaskId) -> dict[str, Any]:
        """Pause a task."""
        self._store.disable(task := self._find(task_id))
        return {"success": True, "message": f"Disabled {task.id}."}

    def _cmd_run_now(self, task_id: TaskId) -> dict[str, Any]:
        """Queue one extra run of a task. Its result will be in history."""
        self._refuse_within_run()
        self._store.request(task := self._find(task_id), self.clock())
        return self._acknowledge(task, f"Queued a run of {task.id}.")

    @cached_property
    def _loops(self) -> Loops:
        return Loops(self.current_call().host)

    def _create(self, name: str, prompt: str, schedule: Schedule) -> dict[str, Any]:
        self._refuse_within_run()
        call, now = self.current_call(), self.clock()
        due, rights = schedule.next_after(now), Rights.of(call)
        task = Task(0, name, prompt, schedule, rights, call.session_id, call.platform_context, Conditions.of(call), due)
        task = self._store.add(task, now, self._config.max_tasks)
        details = {"task_id": task.id, "type": schedule.type, "next_run": schedule.show(due)}
        return self._acknowledge(task, f"Created {task.id}.") | details | {"timezone": schedule.timezone}

    def _refuse_within_run(self) -> None:
        """Runs that start runs could go on, or multiply, for ever with nobody watching."""
        if (loop := self.current_call().parent) and loop.conversations in self._runs:
            raise CallError("denied", "A scheduled task can't create or start tasks. Do the work of this run now.")

    def _acknowledge(self, task: Task, message: str) -> dict[str, Any]:
        self._ticker.wake()
        message += "" if self._ticker.is_running else _NOT_RUNNING
        return {"success": True, "message": message} | self._waiting(task)

    def _waiting(self, task: Task) -> dict[str, str]:
        obstacle = self._loops.obstacle(task.conditions.requirements)
        return {"waiting": f"This host won't run it. {obstacle}"} if obstacle else {}

    def _summary(self, task: Task) -> dict[str, Any]:
        schedule = task.schedule
        return {
            "id": task.id,
            "name": task.name,
            "type": schedule.type,
            "schedule": schedule.cron or f"every {schedule.minutes:.10g} min",
            "timezone": schedule.timezone,
            "enabled": task.next_run is not None,
            "next_run": schedule.show(task.next_run),
            "last_run": schedule.show(task.last_run),
            "run_count": task.run_count,
        } | self._waiting(task)

    def _zone(self, given: str) -> str:
        return zone_name(given or self._config.timezone)

    def _find(self, task_id: str) -> Task:
        match = re.fullmatch(r"t?(\d{1,15})", task_id.strip().lower())
        if not (task := match and self._store.get(int(match[1]))):
            raise CallError("invalid_arguments", f"There is no task {task_id[:40]!r}. `list` shows the ids.")
        if not Rights.of(self.current_call()).covers(task.rights):
            raise CallError("denied", f"{task.id} is someone else's, or may use tools that you may not.")
        return task

    def _perform(self, host: HostApi, task: Task, cancellation: Cancellation) -> Outcome:
        try:
            outcome = self._run(task, cancellation)
        except Exception as error:
            expected = isinstance(error, CellhostError)
            outcome = Outcome("failed", error=str(error) if expected else f"{type(error).__name__}: {error}")
        text, problem = host.secrets.mask([outcome.result, outcome.error])
        if text and len(text) > _KEPT_CHARACTERS:
            text = f"{text[:_KEPT_CHARACTERS]}… ({len(text) - _KEPT_CHARACTERS:,} more characters)"
        return Outcome(outcome.status, text, problem)

    def _run(self, task: Task, cancellation: Cancellation) -> Outcome:
        named = task.conditions.setup.user_text
        agent = self._loops.open(
            task.conditions, tools=task.rights.tools, approve=_refuse, user_text=task.prompt if named is None else named
        )
        self._runs.add(agent.conversations)
        result = agent.run(
            task.prompt, session_id=task.session_id, platform_context=task.platform_context, cancellation=cancellation
        )
        text = "\n".join([*(f"[{notice}]" for notice in result.notices), result.text])
        if result.stop_reason == "done":
            return Outcome("ok", text)
        return Outcome("failed", text, f"The model hadn't finished when the run stopped ({result.stop_reason}).")


def _refuse(approval: Approval) -> NoReturn:
    """Declining to answer would pass the question on to whoever sits at this host, and it isn't their task."""
    raise CallError("denied", f"Nobody can approve this in a scheduled task: {approval.question} {approval.remedy}")
