"""Tasks and their runs, in a SQLite file that any number of hosts share."""

import logging
import sqlite3
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from cellhost import CallError
from cellhost.toolkit.rights import Rights
from cellhost.toolkit.storage import Database

from .schedule import Schedule

_log = logging.getLogger("cellhost.cells.scheduler")
_MAX_TASKS = 20_000
_KEPT_RUNS = 100
_SCHEMA = """
CREATE TABLE tasks (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    schedule TEXT NOT NULL,
    identity TEXT NOT NULL,
    tools TEXT NOT NULL,
    session_id TEXT,
    next_run REAL,      -- null while disabled
    requested_at REAL,  -- set by run_now
    due REAL AS (coalesce(requested_at, next_run)),
    last_run REAL,
    run_count INTEGER NOT NULL DEFAULT 0,
    platform_context TEXT NOT NULL,
    prompt TEXT NOT NULL
);
CREATE INDEX tasks_by_due ON tasks (due, session_id);
CREATE INDEX tasks_by_rights ON tasks (identity, tools);
CREATE TABLE runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
    runner TEXT,        -- names the lock that its thread holds; null once finished
    status TEXT NOT NULL DEFAULT 'running',
    due REAL NOT NULL,
    started REAL NOT NULL,
    finished REAL,
    result TEXT,
    error TEXT
);
CREATE INDEX runs_by_task ON runs (task);
CREATE INDEX runs_under_way ON runs (runner, task) WHERE runner IS NOT NULL;
"""
# Two runs never overlap in one task, or in one conversation.
_NEXT_DUE = """
WITH busy AS MATERIALIZED (
    SELECT task, session_id FROM runs JOIN tasks ON tasks.number = task WHERE runner IS NOT NULL
)
SELECT * FROM tasks WHERE due <= ? AND number NOT IN (SELECT task FROM busy)
    AND (session_id IS NULL OR session_id NOT IN (SELECT session_id FROM busy WHERE session_id IS NOT NULL))
ORDER BY due LIMIT 1
"""


class Task(NamedTuple):
    number: int
    name: str
    prompt: str
    schedule: Schedule
    rights: Rights
    session_id: str | None
    platform_context: dict[str, Any] | None
    next_run: float | None
    last_run: float | None = None
    run_count: int = 0

    @property
    def id(self) -> str:
        return f"t{self.number:04}"


class Outcome(NamedTuple):
    status: Literal["ok", "failed", "interrupted"]
    result: str | None = None
    error: str | None = None


class Store:
    """Reading makes no file: the first task does."""

    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "tasks.db", _SCHEMA)

    def close(self) -> None:
        self._database.close()

    def add(self, task: Task) -> Task:
        tools = None if task.rights.tools is None else sorted(task.rights.tools)
        schedule, tools_json, context = (_json(value) for value in (task.schedule, tools, task.platform_context))
        with self._database.transaction() as connection:
            if connection.execute("SELECT count(*) FROM tasks").fetchone()[0] >= _MAX_TASKS:
                raise CallError("too_large", f"A home holds at most {_MAX_TASKS:,} tasks. Delete some first.")
            (number,) = connection.execute(
                "INSERT INTO tasks (name, prompt, schedule, identity, tools, session_id, platform_context, next_run)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING number",
                (
                    task.name,
                    task.prompt,
                    schedule,
                    task.rights.identity,
                    tools_json,
                    task.session_id,
                    context,
                    task.next_run,
                ),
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

    def enable(self, task: Task, next_run: float) -> None:
        self._change(task, "UPDATE tasks SET next_run = coalesce(next_run, ?)", next_run)

    def disable(self, task: Task) -> None:
        self._change(task, "UPDATE tasks SET next_run = NULL, requested_at = NULL")

    def request(self, task: Task, now: float) -> None:
        self._change(task, "UPDATE tasks SET requested_at = coalesce(requested_at, ?)", now)

    def is_due(self, now: float) -> bool:
        return bool(self._read(_NEXT_DUE, now))

    def claim(self, now: float, runner: str) -> tuple[int, Task] | None:
        """Take the task that has waited longest. One commit records its run and moves it on, so no other host can."""
        with self._database.transaction() as connection:
            if not (row := connection.execute(_NEXT_DUE, (now,)).fetchone()):
                return None
            task = _task(row)
            next_run = _following(task, now) if row["requested_at"] is None else task.next_run
            connection.execute(
                "UPDATE tasks SET next_run = ?, requested_at = NULL, last_run = ?, run_count = run_count + 1"
                " WHERE number = ?",
                (next_run, now, task.number),
            )
            (run,) = connection.execute(
                "INSERT INTO runs (task, runner, due, started) VALUES (?, ?, ?, ?) RETURNING number",
                (task.number, runner, row["due"], now),
            ).fetchone()
            connection.execute(
                "DELETE FROM runs WHERE number IN"
                " (SELECT number FROM runs WHERE task = ? ORDER BY number DESC LIMIT -1 OFFSET ?)",
                (task.number, _KEPT_RUNS),
            )
        return run, task

    def under_way(self) -> dict[int, str]:
        """Who has each unfinished run."""
        return dict(map(tuple, self._read("SELECT number, runner FROM runs WHERE runner IS NOT NULL")))

    def finish(self, run: int, now: float, outcome: Outcome) -> None:
        with self._database.transaction() as connection:
            connection.execute(
                "UPDATE runs SET runner = NULL, finished = ?, status = ?, result = ?, error = ?"
                " WHERE number = ? AND runner IS NOT NULL",
                (now, *outcome, run),
            )

    def _read(self, sql: str, *values: object) -> list[sqlite3.Row]:
        return self._database.query(sql, values) if self._database.path.exists() else []

    def _change(self, task: Task, statement: str, *values: object) -> None:
        with self._database.transaction() as connection:
            connection.execute(f"{statement} WHERE number = ?", (*values, task.number))


def _following(task: Task, now: float) -> float | None:
    try:
        return task.schedule.next_after(now, task.next_run)
    except CallError as error:  # Left due, it would stand before every other task for good.
        _log.error("%s is disabled after this run. %s", task.id, error)
        return None


def _json(value: object) -> str:
    return msgspec.json.encode(value, enc_hook=str).decode()


def _rights(row: sqlite3.Row) -> Rights:
    tools = msgspec.json.decode(row["tools"])
    return Rights(row["identity"], None if tools is None else frozenset(tools))


def _task(row: sqlite3.Row) -> Task:
    plain = ("number", "name", "prompt", "session_id", "next_run", "last_run", "run_count")
    return Task(
        schedule=msgspec.json.decode(row["schedule"], type=Schedule),
        rights=_rights(row),
        platform_context=msgspec.json.decode(row["platform_context"]),
        **{key: row[key] for key in plain},
    )
