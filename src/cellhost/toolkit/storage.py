"""A SQLite file that threads and processes can share."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from cellhost.errors import CellhostError

Migration = Callable[[sqlite3.Connection, int], None]

_BUSY_SECONDS = 30
_DAMAGED = "Mend it, or move it away to start with an empty one."
_CURES = {
    sqlite3.SQLITE_BUSY: "Another program is holding it. Try again when that one has finished.",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    **dict.fromkeys(
        (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN),
        "Check that its disk has room, and that you may write there.",
    ),
}


class Database:
    """Opened, and made if need be, on first use. A commit is on disk when it returns.

    A fault of the file or its disk is a `CellhostError`. A fault in the SQL stays sqlite3's own.

    Args:
        path: The file. Only its owner can read one that is made here.
        schema: The statements that bring a new or older file to `version`, or a function that does so, given the
            connection and the file's format (0 if it is new). Either runs in one transaction.
        version: The format's number. A file with a higher one is refused and left as it is.
    """

    def __init__(self, path: str | os.PathLike[str], schema: str | Migration, version: int = 1) -> None:
        self.path = Path(path)
        self._schema = schema
        self._version = version
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Hold the write lock, and commit all of the block's changes or none."""
        try:
            with self._lock, self._connect() as connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection
        except sqlite3.Error as error:
            self._fail(error)

    def query(self, sql: str, params: Sequence[Any] | Mapping[str, Any] = ()) -> list[sqlite3.Row]:
        try:
            with self._lock:
                return self._connect().execute(sql, params).fetchall()
        except sqlite3.Error as error:
            self._fail(error)

    def close(self) -> None:
        """Let go of the file. The next use opens it again."""
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _fail(self, error: sqlite3.Error) -> NoReturn:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if cure := _CURES.get(primary_code):
            raise CellhostError(f"Can't use {self.path}: {error}. {cure}") from error
        raise error

    def _connect(self) -> sqlite3.Connection:
        if not self._connection:
            try:
                self._connection = self._open()
            except OSError as error:
                cure = _CURES[sqlite3.SQLITE_BUSY if isinstance(error, TimeoutError) else sqlite3.SQLITE_CANTOPEN]
                raise CellhostError(f"Can't open {self.path}: {str(error).rstrip('.')}. {cure}") from error
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                    raise
                # The schema doesn't apply, as when the file is another program's.
                raise CellhostError(f"Can't open {self.path}: {error}. {_DAMAGED}") from error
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
            connection.executescript(f"BEGIN IMMEDIATE; {self._schema if isinstance(self._schema, str) else ''}")
            if callable(self._schema):
                self._schema(connection, found)
            connection.execute(f"PRAGMA user_version = {self._version}")
            connection.commit()
