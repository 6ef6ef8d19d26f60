"""The tables of tasks.db. Each format is a step from the one before, and a new file takes them all."""

import sqlite3

_FORMAT_1 = """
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
    runner TEXT,        -- names the lock that its thread holds, and is null once finished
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
_FORMAT_2 = """
ALTER TABLE tasks ADD COLUMN requirements TEXT NOT NULL DEFAULT '{}';
ALTER TABLE tasks ADD COLUMN setup TEXT NOT NULL DEFAULT '{}';
-- The clock's time when next_run was worked out.
ALTER TABLE tasks ADD COLUMN planned_at REAL;
-- next_run and planned_at as they were before the clock went back.
ALTER TABLE tasks ADD COLUMN former_run REAL;
ALTER TABLE tasks ADD COLUMN former_planned_at REAL;
UPDATE tasks SET planned_at = coalesce(last_run, next_run) WHERE next_run IS NOT NULL;
CREATE INDEX tasks_by_planned_at ON tasks (planned_at);
CREATE INDEX tasks_replanned ON tasks (former_planned_at) WHERE former_planned_at IS NOT NULL;
CREATE INDEX tasks_requested ON tasks (requested_at) WHERE requested_at IS NOT NULL;
"""
_STEPS = (_FORMAT_1, _FORMAT_2)
VERSION = len(_STEPS)


def migrate(connection: sqlite3.Connection, found: int) -> None:
    """`executescript` would commit the transaction that makes this all or nothing."""
    for statement in "".join(_STEPS[found:]).split(";"):
        connection.execute(statement)
