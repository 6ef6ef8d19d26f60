"""A SQLite file that threads and processes can share."""

import os
import sqlite3
import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib import import_module
from inspect import GEN_SUSPENDED, getgeneratorstate
from pathlib import Path
from typing import Any, NoReturn
from weakref import WeakSet, WeakValueDictionary

from cellhost.errors import CellhostError
from cellhost.system.files import file_identity
from cellhost.system.private_files import open_private, private_lock

_Migration = Callable[[sqlite3.Connection, int], None]
_Steps = Generator[sqlite3.Connection, None, None]

_BUSY_SECONDS = 30
_FORK_SECONDS = 10
"""How long a fork waits for another thread's transaction."""
_DAMAGED = "Repair it, or move it away to start with an empty one."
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
    """Opened, and made if need be, on first use and after a fork or a deletion. A commit is on disk when it returns.

    A fault of the file or its disk is a `CellhostError`. A fault in the SQL stays sqlite3's own.

    Args:
        path: The file. Only its owner can read one that is made here.
        schema: The statements that bring a new or older file to `version`, or a function that does so, given the
            connection and the file's format (0 if it is new). Either runs in one transaction.
        version: The format's number. A file with a higher one is refused and left as it is.
    """

    def __init__(self, path: str | os.PathLike[str], schema: str | _Migration, version: int = 1) -> None:
        self.path = Path(path)
        self._schema = schema
        self._version = version
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._files: list[tuple[int, int] | None] = []
        self._begun: WeakValueDictionary[int, _Steps] = WeakValueDictionary()
        _fork_guard.add(self)

    def transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        """Hold the write lock, and commit all of the block's changes or none. Transactions don't nest."""
        # Ctrl-C can land between a `with` and its manager, which then lives on for as long as the traceback does.
        if (earlier := self._begun.get(threading.get_ident())) and getgeneratorstate(earlier) == GEN_SUSPENDED:
            earlier.throw(_AbandonedError())
        self._begun[threading.get_ident()] = steps = self._transact()
        return contextmanager(lambda: steps)()

    def query(self, sql: str, params: Sequence[Any] | Mapping[str, Any] = ()) -> list[sqlite3.Row]:
        try:
            with self._lock:
                return self._connect().execute(sql, params).fetchall()
        except sqlite3.Error as error:
            self._fail(error)

    def close(self) -> None:
        """Let go of the file. The next use opens it again."""
        with self._lock:
            connection, self._connection = self._connection, None
            if connection:
                connection.close()

    def _transact(self) -> _Steps:
        try:
            with self._lock:
                connection = self._connect()
                try:
                    connection.execute("BEGIN IMMEDIATE")
                    yield connection
                    if connection is not self._connection:
                        raise CellhostError(f"Nothing was stored in {self.path}: it was closed during a transaction.")
                    connection.commit()
                finally:
                    if connection is self._connection:  # In a fork, it is the parent's.
                        connection.rollback()
        except sqlite3.Error as error:
            self._fail(error)
        except _AbandonedError:
            del self._begun[threading.get_ident()]
            yield connection
            raise sqlite3.ProgrammingError("A transaction was begun inside this one, which was rolled back.") from None

    def _fail(self, error: sqlite3.Error) -> NoReturn:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if cure := _CURES.get(primary_code):
            raise CellhostError(f"Can't use {self.path}: {error}. {cure}") from error
        raise error

    def _connect(self) -> sqlite3.Connection:
        if self._connection and not self._connection.in_transaction and self._files != self._files_now():
            self.close()  # The file was deleted or replaced, and whatever went into the open one would be lost.
        if not self._connection:
            try:
                connection = self._open()
                self._files, self._connection = self._files_now(), connection
            except OSError as error:
                cure = _CURES[sqlite3.SQLITE_BUSY if isinstance(error, TimeoutError) else sqlite3.SQLITE_CANTOPEN]
                raise CellhostError(f"Can't open {self.path}: {str(error).rstrip('.')}. {cure}") from error
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                    raise
                # The schema doesn't apply, as when the file is another program's.
                raise CellhostError(f"Can't open {self.path}: {error}. {_DAMAGED}") from error
        return self._connection

    def _files_now(self) -> list[tuple[int, int] | None]:
        return [file_identity(self.path), file_identity(f"{self.path}-wal")]

    def _open(self) -> sqlite3.Connection:
        if file_identity(self.path) in _fork_guard.inherited:
            raise CellhostError(f"This process can't use {self.path}, as it was forked during a transaction on it.")
        # SQLite doesn't wait for a process that is switching the same file to WAL, so openers take turns.
        opening = private_lock(f"{self.path}.lock", _BUSY_SECONDS)
        try:
            opening.acquire()
            with suppress(FileExistsError):
                open_private(self.path, "xb").close()
            connection = sqlite3.connect(
                self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare(connection)
            except BaseException:
                connection.close()
                raise
        finally:
            opening.release(force=True)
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
        connection.execute("PRAGMA user_version").fetchall()  # A read makes the log, if the file has just got one.


class _AbandonedError(Exception):
    """Ends a transaction whose block is over."""


class _ForkGuard:
    """Closes every database before a fork.

    SQLite remembers for the whole process which files it has locked. A fork inherits that but not the locks, so
    even a new connection there would have its commits deleted when the parent closes the file.
    """

    def __init__(self) -> None:
        self.inherited: set[tuple[int, int] | None] = set()
        """The files that were in a transaction when this process was forked."""
        self._lock = threading.RLock()
        self._databases: WeakSet[Database] = WeakSet()
        self._held: list[Database] = []
        self._can_register = hasattr(os, "register_at_fork")

    def add(self, database: Database) -> None:
        # An opener needs the locks of filelock and logging, whose handlers take them. The last registered runs first.
        import_module("filelock")
        with self._lock:
            if self._can_register:
                self._can_register = False
                os.register_at_fork(before=self._close_all, after_in_parent=self._release, after_in_child=self._reset)
            self._databases.add(database)

    def _close_all(self) -> None:
        self._lock.acquire()
        for database in list(self._databases):
            if database._lock.acquire(timeout=_FORK_SECONDS):
                self._held.append(database)
                if database._connection and not database._connection.in_transaction:
                    database.close()

    def _release(self) -> None:
        while self._held:
            self._held.pop()._lock.release()
        self._lock.release()

    def _reset(self) -> None:
        self._release()
        for database in self._databases:
            if database._connection:
                self.inherited.add(database._files[0])
                _never_free(database._connection)
            database._lock, database._connection = threading.RLock(), None
            database._begun.clear()


def _never_free(connection: sqlite3.Connection) -> None:
    """Python would close it on the way out, and so roll back the parent's transaction."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))


_fork_guard = _ForkGuard()
