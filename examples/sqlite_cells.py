"""A plugin that finds cells in the table `cells(name, code)` of the home's cells.db.

Each row is the code of one file. It runs confined, takes grants by its name, and reloads when the row changes.
"""

import sqlite3
from contextlib import closing
from hashlib import sha256
from pathlib import Path

from cellhost import Settings, Source, hookimpl

DATABASE = "cells.db"


@hookimpl
def cellhost_discover(settings: Settings) -> list[Source]:
    file = settings.home / DATABASE
    if not file.exists():
        return []
    with closing(sqlite3.connect(file)) as database:
        rows = database.execute("SELECT name, CAST(code AS BLOB) FROM cells").fetchall()
    return [_source(file, name, code or b"") for name, code in rows]


@hookimpl
def cellhost_watch(settings: Settings) -> list[Path]:
    return [settings.home / DATABASE, settings.home / f"{DATABASE}-wal"]


def _source(file: Path, name: str, code: bytes) -> Source:
    return Source(
        name=name,
        origin=f"{DATABASE}/{name}.py",
        kind="sqlite",
        module=f"components.{name}",
        root=str(file),
        files={f"{name}.py": code},
        revision=sha256(code).hexdigest(),
        error=None if name.isidentifier() else "A row's name must be a Python identifier.",
    )
