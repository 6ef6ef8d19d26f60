"""Conversations on disk. Every commit leaves a history that a provider accepts."""

import time
import weakref
from contextlib import closing
from datetime import UTC, datetime
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any

import msgspec

from cellhost.agent.history import History, Step
from cellhost.errors import shorten
from cellhost.toolkit.storage import Database

if TYPE_CHECKING:
    from cellhost.host import Host

# Steps are read by turn, so two runs that share a conversation at once are stored one after the other.
# `calls` and `messages` hold JSON without its outer brackets, so that rows can be joined as bytes.
_SCHEMA = """
CREATE TABLE conversations (session_id TEXT PRIMARY KEY, title TEXT NOT NULL, updated REAL NOT NULL,
    size INTEGER NOT NULL DEFAULT 0);
CREATE INDEX conversations_by_age ON conversations (updated);
CREATE TABLE steps (id INTEGER PRIMARY KEY AUTOINCREMENT, turn INTEGER,
    session_id TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE, calls BLOB NOT NULL, messages BLOB NOT NULL);
CREATE INDEX steps_in_order ON steps (session_id, turn, id);
"""
_READ = "SELECT messages, id = turn, calls, turn FROM steps"
_PAGE = 128


class Conversation(msgspec.Struct, frozen=True):
    session_id: str
    title: str
    """The start of its first prompt."""
    updated: datetime


class Conversations:
    """The stored conversations of a host's home. Threads and processes can share them."""

    def __init__(self, host: "Host") -> None:
        self._database = Database(host.settings.state_dir / "conversations.db", _SCHEMA)
        weakref.finalize(self, self._database.close)

    def recent(self, limit: int = 20) -> list[Conversation]:
        """The latest first."""
        rows = self._database.query("SELECT * FROM conversations ORDER BY updated DESC LIMIT ?", (limit,))
        return [
            Conversation(row["session_id"], row["title"], datetime.fromtimestamp(row["updated"], UTC)) for row in rows
        ]

    def messages(self, session_id: str) -> list[dict[str, Any]]:
        """A whole conversation as chat-completions messages. Empty if there is none."""
        rows = self._database.query("SELECT messages FROM steps WHERE session_id = ? ORDER BY turn, id", (session_id,))
        return msgspec.json.decode(b"[%b]" % b",".join(row["messages"] for row in rows), type=list[dict[str, Any]])

    def delete(self, session_id: str) -> bool:
        """Says whether there was such a conversation."""
        with self._database.transaction() as connection:
            return connection.execute("DELETE FROM conversations WHERE session_id = ?", (session_id,)).rowcount > 0

    def history(self, session_id: str, budget: int) -> History:
        """Read no more of a conversation than a request can hold."""
        rows: list[tuple[bytes, bool, bytes, int]] = []
        size = 0
        with self._database.transaction() as connection, closing(connection.cursor()) as cursor:
            total = connection.execute("SELECT size FROM conversations WHERE session_id = ?", (session_id,)).fetchone()
            cursor.row_factory = None
            cursor.execute(f"{_READ} WHERE session_id = ? ORDER BY turn DESC, id DESC", (session_id,))
            while size <= budget and (page := cursor.fetchmany(_PAGE)):
                rows += page
                size += sum(len(row[0]) for row in page)
            if rows and not rows[-1][1]:  # The oldest step needs its turn's prompt.
                rows.append(cursor.execute(f"{_READ} WHERE id = ?", (rows[-1][3],)).fetchone())
                size += len(rows[-1][0])
        rows.reverse()
        calls = msgspec.json.decode(b"{%b}" % b",".join([row[2] for row in rows if row[2]]), type=dict[str, str])
        return History(budget, [Step(row[0], row[1]) for row in rows], total[0] - size if total else 0, calls)

    def recorder(self, session_id: str, prompt: Step, title: str) -> "Recorder":
        return Recorder(self._database, session_id, prompt, shorten(" ".join(title[:400].split())))


class Recorder:
    """Stores one turn. The prompt goes in with the first reply, so a request that fails leaves nothing."""

    def __init__(self, database: Database, session_id: str, prompt: Step, title: str) -> None:
        self._database = database
        self._session_id = session_id
        self._prompt = prompt
        self._title = title.encode(errors="replace").decode()
        self._turn: int | None = None

    def add(self, step: Step, calls: dict[str, str] | None = None) -> int:
        """`calls` has each call's tool by id. Gives the step's id, for `amend`."""
        with self._database.transaction() as connection:
            # The conversation may have been deleted since the last step.
            if not connection.execute("SELECT 1 FROM steps WHERE id = ?", (self._turn,)).fetchone():
                connection.execute(
                    "INSERT OR IGNORE INTO conversations (session_id, title, updated) VALUES (?, ?, 0)",
                    (self._session_id, self._title),
                )
                self._turn = self._insert(connection, self._prompt, {})
                connection.execute("UPDATE steps SET turn = id WHERE id = ?", (self._turn,))
            return self._insert(connection, step, calls or {})

    def amend(self, step_id: int, messages: bytes) -> None:
        with self._database.transaction() as connection:
            if before := connection.execute("SELECT length(messages) FROM steps WHERE id = ?", (step_id,)).fetchone():
                connection.execute("UPDATE steps SET messages = ? WHERE id = ?", (messages, step_id))
                self._grow(connection, len(messages) - before[0])

    def _insert(self, connection: Connection, step: Step, calls: dict[str, str]) -> int:
        self._grow(connection, len(step.messages))
        values = (self._session_id, self._turn, msgspec.json.encode(calls)[1:-1], step.messages)
        cursor = connection.execute("INSERT INTO steps (session_id, turn, calls, messages) VALUES (?, ?, ?, ?)", values)
        assert cursor.lastrowid
        return cursor.lastrowid

    def _grow(self, connection: Connection, size: int) -> None:
        connection.execute(
            "UPDATE conversations SET size = size + ?, updated = ? WHERE session_id = ?",
            (size, time.time(), self._session_id),
        )
