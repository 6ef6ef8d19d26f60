"""Tasks and their runs, in a SQLite file that any number of hosts share."""

import logging
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from cellhost import CallError
from cellhost.toolkit.rights import Rights
from cellhost.toolkit.storage import Database

from .conditions import Conditions, LoopSetup, Requirements
from .format import VERSION, migrate
from .schedule import Schedule

_log = logging.getLogger("cellhost.cells.scheduler")
MAX_TASKS = 20_000
_KEPT_RUNS = 100
# Two runs never overlap in one task, or in one conversation. Nor is a plan followed once the clock has left it.
_NEXT_DUE = """
WITH busy AS MATERIALIZED (
    SELECT task, session_id FROM runs JOIN tasks ON tasks.number = task WHERE runner IS NOT NULL
)
SELECT * FROM tasks WHERE due <= :now AND +requirements IN (SELECT value FROM json_each(:met))
    AND (requested_at IS NOT NULL OR former_planned_at IS NULL OR former_planned_at > :now)
    AND number NOT IN (SELECT task FROM busy)
    AND (session_id IS NULL OR session_id NOT IN (SELECT session_id FROM busy WHERE session_id IS NOT NULL))
ORDER BY due LIMIT 1
"""
_OUT_OF_STEP = "SELECT * FROM tasks WHERE planned_at > :now OR former_planned_at <= :now OR requested_at > :now"
_PLAN = "next_run = ?, planned_at = ?, former_run = NULL, former_planned_at = NULL"


class Task(NamedTuple):
    number: int
    name: str
    prompt: str
    schedule: Schedule
    rights: Rights
    session_id: str | None
    platform_context: dict[str, Any] | None
    conditions: Conditions
    next_run: float | None
    last_run: float | None = None
    run_count: int = 0

    @property
    def id(self) -> str:
        return _id(self.number)


class Outcome(NamedTuple):
    status: Literal["ok", "failed", "interrupted"]
    result: str | None = None
    error: str | None = None


class Store:
    """Reading makes no file: the first task does. The clock is read under the write lock, so no change is stale."""

    def __init__(self, folder: Path, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._database = Database(folder / "tasks.db", migrate, VERSION)

    def close(self) -> None:
        self._database.close()

    def add(self, task: Task, now: float, callers_limit: int) -> Task:
        values = {
            "name": task.name,
            "prompt": task.prompt,
            "schedule": _json(task.schedule),
            "identity": task.rights.identity,
            "tools": _json(None if task.rights.tools is None else sorted(task.rights.tools)),
            "session_id": task.session_id,
            "platform_context": _json(task.platform_context),
            "requirements": _json(task.conditions.requirements),
            "setup": _json(task.conditions.setup),
            "next_run": task.next_run,
            "planned_at": now,
        }
        with self._database.transaction() as connection:
            total, own = connection.execute(
                "SELECT (SELECT count(*) FROM tasks), (SELECT count(*) FROM tasks WHERE identity = ?)",
                (task.rights.identity,),
            ).fetchone()
            if total >= MAX_TASKS:
                raise CallError("too_large", f"A home holds at most {MAX_TASKS:,} tasks. Delete some first.")
            if own >= callers_limit:
                cure = "Delete or combine some, or ask the user to raise cells.scheduler.max_tasks."
                raise CallError("too_large", f"You have {own:,} tasks, and may have {callers_limit:,}. {cure}")
            (number,) = connection.execute(
                f"INSERT INTO tasks ({', '.join(values)}) VALUES (:{', :'.join(values)}) RETURNING number", values
            ).fetchone()
        return task._replace(number=number)

    def get(self, number: int) -> Task | None:
        return next(map(_task, self._read("SELECT * FROM tasks WHERE number = ?", number)), None)

    def covered_by(self, rights: Rights, limit: int, offset: int) -> tuple[list[Task], int]:
        """One page of the tasks that a caller may control, and how many there are in all."""
        rows = self._read(
            "SELECT identity, tools, json_group_array(number) AS numbers FROM tasks GROUP BY identity, tools"
        )
        groups = (msgspec.json.decode(row["numbers"]) for row in rows if rights.covers(_rights(row)))
        numbers = sorted(number for group in groups for number in group)
        page = self._read(
            "SELECT * FROM tasks WHERE number IN (SELECT value FROM json_each(?)) ORDER BY number",
            _json(numbers[offset : offset + limit]),
        )
        return list(map(_task, page)), len(numbers)

    def runs_of(self, task: Task, limit: int) -> list[sqlite3.Row]:
        return self._read("SELECT * FROM runs WHERE task = ? ORDER BY number DESC LIMIT ?", task.number, limit)

    def delete(self, task: Task) -> None:
        self._change(task, "DELETE FROM tasks")

    def enable(self, task: Task, now: float) -> None:
        with self._database.transaction() as connection:
            connection.execute(
                f"UPDATE tasks SET {_PLAN} WHERE number = ? AND next_run IS NULL",
                (task.schedule.next_after(now), now, task.number),
            )

    def disable(self, task: Task) -> None:
        self._change(task, f"UPDATE tasks SET {_PLAN}, requested_at = NULL", None, None)

    def request(self, task: Task, now: float) -> None:
        self._change(task, "UPDATE tasks SET requested_at = coalesce(requested_at, ?)", now)

    def follow_clock(self) -> None:
        """Plan again whatever was planned at a time that is still to come, since the clock has gone back.

        The old plan returns if the clock does before the task has run, so that a wrong date at boot causes no run.
        """
        if not self._read(f"{_OUT_OF_STEP} LIMIT 1", now=self._clock()):
            return
        with self._database.transaction() as connection:
            now = self._clock()
            for row in connection.execute(_OUT_OF_STEP, {"now": now}).fetchall():
                planned, planned_at = (
                    row["former_run"] or row["next_run"],
                    row["former_planned_at"] or row["planned_at"],
                )
                plan = (planned, planned_at, None, None)
                if planned and planned_at > now:
                    plan = (_replanned(_task(row), now, planned, planned_at), now, planned, planned_at)
                connection.execute(
                    "UPDATE tasks SET next_run = ?, planned_at = ?, former_run = ?, former_planned_at = ?,"
                    " requested_at = min(requested_at, ?) WHERE number = ?",
                    (*plan, now, row["number"]),
                )

    def due_by_requirements(self) -> dict[Requirements, list[str]]:
        """The ids of the tasks that are due."""
        sql = "SELECT requirements, json_group_array(number) FROM tasks WHERE due <= ? GROUP BY +requirements"
        return {
            msgspec.json.decode(requirements, type=Requirements): list(map(_id, msgspec.json.decode(numbers)))
            for requirements, numbers in self._read(sql, self._clock())
        }

    def is_due(self, met: list[Requirements]) -> bool:
        return bool(met and self._read(_NEXT_DUE, now=self._clock(), met=_json_texts(met)))

    def claim(self, met: list[Requirements], runner: str) -> Task | None:
        """Take the task that has waited longest. One commit records its run and moves it on, so no other host can."""
        with self._database.transaction() as connection:
            now = self._clock()
            if not (row := connection.execute(_NEXT_DUE, {"now": now, "met": _json_texts(met)}).fetchone()):
                return None
            task = _task(row)
            if row["requested_at"] is None:
                following = _following(task, now)
                connection.execute(
                    f"UPDATE tasks SET {_PLAN} WHERE number = ?", (following, following and now, task.number)
                )
            connection.execute(
                "UPDATE tasks SET requested_at = NULL, last_run = ?, run_count = run_count + 1 WHERE number = ?",
                (now, task.number),
            )
            connection.execute(
                "INSERT INTO runs (task, runner, due, started) VALUES (?, ?, ?, ?)",
                (task.number, runner, row["due"], now),
            )
            connection.execute(
                "DELETE FROM runs WHERE number IN"
                " (SELECT number FROM runs WHERE task = ? ORDER BY number DESC LIMIT -1 OFFSET ?)",
                (task.number, _KEPT_RUNS),
            )
        return task

    def runners(self) -> list[str]:
        """One for each unfinished run."""
        return [runner for (runner,) in self._read("SELECT runner FROM runs WHERE runner IS NOT NULL")]

    def finish(self, runner: str, outcome: Outcome) -> None:
        with self._database.transaction() as connection:
            connection.execute(
                "UPDATE runs SET runner = NULL, finished = ?, status = ?, result = ?, error = ? WHERE runner = ?",
                (self._clock(), *outcome, runner),
            )

    def _read(self, sql: str, *values: object, **named: object) -> list[sqlite3.Row]:
        return self._database.query(sql, named or values) if self._database.path.exists() else []

    def _change(self, task: Task, statement: str, *values: object) -> None:
        with self._database.transaction() as connection:
            connection.execute(f"{statement} WHERE number = ?", (*values, task.number))


def _following(task: Task, now: float) -> float | None:
    try:
        return task.schedule.next_after(now, task.next_run)
    except CallError as error:  # Left due, it would stand before every other task for good.
        _log.error("%s is disabled after this run. %s", task.id, error)
        return None


def _replanned(task: Task, now: float, next_run: float, planned_at: float) -> float:
    try:
        return task.schedule.after_clock_went_back(now, next_run, planned_at, task.last_run)
    except CallError:  # Its next run reports this.
        return next_run


def _id(number: int) -> str:
    return f"t{number:04}"


def _json(value: object) -> str:
    return msgspec.json.encode(value, enc_hook=str).decode()


def _json_texts(requirements: list[Requirements]) -> str:
    return _json(list(map(_json, requirements)))


def _rights(row: sqlite3.Row) -> Rights:
    tools = msgspec.json.decode(row["tools"])
    return Rights(row["identity"], None if tools is None else frozenset(tools))


def _task(row: sqlite3.Row) -> Task:
    plain = ("number", "name", "prompt", "session_id", "next_run", "last_run", "run_count")
    return Task(
        schedule=msgspec.json.decode(row["schedule"], type=Schedule),
        rights=_rights(row),
        platform_context=msgspec.json.decode(row["platform_context"]),
        conditions=Conditions(
            msgspec.json.decode(row["requirements"], type=Requirements),
            msgspec.json.decode(row["setup"], type=LoopSetup),
        ),
        **{key: row[key] for key in plain},
    )
