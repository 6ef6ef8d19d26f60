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
_SCHEMA = """
CREATE TABLE conversations (session_id TEXT PRIMARY KEY, title TEXT NOT NULL, updated REAL NOT NULL,
    size INTEGER NOT NULL DEFAULT 0);
CREATE INDEX conversations_by_age ON conversations (updated);
CREATE TABLE steps (id INTEGER PRIMARY KEY AUTOINCREMENT, turn INTEGER,
    session_id TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE, calls BLOB NOT NULL, messages BLOB NOT NULL);
CREATE INDEX steps_in_order ON steps (session_id, turn, id);
"""
_LATEST_FIRST = "SELECT * FROM steps WHERE session_id = ? ORDER BY turn DESC, id DESC"
_decode_calls = msgspec.json.Decoder(tuple[tuple[str, str], ...]).decode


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
        rows, size = [], 0
        with self._database.transaction() as connection:
            total = connection.execute("SELECT size FROM conversations WHERE session_id = ?", (session_id,)).fetchone()
            with closing(connection.execute(_LATEST_FIRST, (session_id,))) as cursor:
                while size <= budget and (row := cursor.fetchone()):
                    rows.append(row)
                    size += len(row["messages"])
            if rows and rows[-1]["id"] != rows[-1]["turn"]:
                rows.append(connection.execute("SELECT * FROM steps WHERE id = ?", (rows[-1]["turn"],)).fetchone())
                size += len(rows[-1]["messages"])
        steps = (Step(row["messages"], row["id"] == row["turn"], _decode_calls(row["calls"])) for row in reversed(rows))
        return History(budget, steps, total["size"] - size if total else 0)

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

    def add(self, step: Step) -> int:
        """Gives the step's id, for `amend`."""
        with self._database.transaction() as connection:
            # The conversation may have been deleted since the last step.
            if not connection.execute("SELECT 1 FROM steps WHERE id = ?", (self._turn,)).fetchone():
                connection.execute(
                    "INSERT OR IGNORE INTO conversations (session_id, title, updated) VALUES (?, ?, 0)",
                    (self._session_id, self._title),
                )
                self._turn = self._insert(connection, self._prompt)
                connection.execute("UPDATE steps SET turn = id WHERE id = ?", (self._turn,))
            return self._insert(connection, step)

    def amend(self, step_id: int, messages: bytes) -> None:
        with self._database.transaction() as connection:
            if before := connection.execute("SELECT length(messages) FROM steps WHERE id = ?", (step_id,)).fetchone():
                connection.execute("UPDATE steps SET messages = ? WHERE id = ?", (messages, step_id))
                self._grow(connection, len(messages) - before[0])

    def _insert(self, connection: Connection, step: Step) -> int:
        self._grow(connection, len(step.messages))
        values = (self._session_id, self._turn, msgspec.json.encode(step.calls), step.messages)
        cursor = connection.execute("INSERT INTO steps (session_id, turn, calls, messages) VALUES (?, ?, ?, ?)", values)
        assert cursor.lastrowid
        return cursor.lastrowid

    def _grow(self, connection: Connection, size: int) -> None:
        connection.execute(
            "UPDATE conversations SET size = size + ?, updated = ? WHERE session_id = ?",
            (size, time.time(), self._session_id),
        )
