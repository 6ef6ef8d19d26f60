"""A SQLite file that threads and processes can share."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from cellhost.errors import CellhostError

_BUSY_SECONDS = 30


class Database:
    """Opened, and made if need be, on first use. A commit is on disk when it returns.

    Args:
        path: The file. Only its owner can read one that is made here.
        schema: The statements that bring a new or older file to `version`.
        version: The format's number. A file with a higher one is refused and left as it is.
    """

    def __init__(self, path: str | os.PathLike[str], schema: str, version: int = 1) -> None:
        self.path = Path(path)
        self._schema = schema
        self._version = version
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Hold the write lock, and commit all of the block's changes or none."""
        with self._lock, self._connect() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def query(self, sql: str, params: Sequence[Any] | Mapping[str, Any] = ()) -> list[sqlite3.Row]:
        with self._lock:
            return self._connect().execute(sql, params).fetchall()

    def close(self) -> None:
        """Let go of the file. The next use opens it again."""
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _connect(self) -> sqlite3.Connection:
        if not self._connection:
            try:
                self._connection = self._open()
            except (OSError, sqlite3.DatabaseError) as error:
                raise CellhostError(
                    f"Can't open {self.path}: {error}. Mend it, or move it away to start with an empty one."
                ) from error
        return self._connection

    def _open(self) -> sqlite3.Connection:
        from filelock import FileLock

        self.path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite doesn't wait for a process that is switching the same file to WAL, so openers take turns.
        with FileLock(f"{self.path}.lock", timeout=_BUSY_SECONDS):
            with suppress(FileExistsError):
                self.path.touch(0o600, exist_ok=False)
            connection = sqlite3.connect(
                self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare(connection)
            except BaseException:
                connection.close()
                raise
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        connection.row_factory = sqlite3.Row
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found > self._version:
            raise CellhostError(
                f"{self.path} has format {found}, and this cellhost reads up to {self._version}. Upgrade cellhost."
            )
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
        if found < self._version:
            connection.executescript(
                f"BEGIN IMMEDIATE; {self._schema}\n; PRAGMA user_version = {self._version}; COMMIT"
            )
