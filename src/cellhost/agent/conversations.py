"""Conversations on disk. Every commit leaves a history that a provider accepts."""

import time
import weakref
from collections.abc import Sequence
from datetime import UTC, datetime
from sqlite3 import Connection
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from cellhost.agent import conversation_format as stored
from cellhost.agent.history import History, Step, steps_of
from cellhost.agent.tokens import BYTES_PER_TOKEN
from cellhost.errors import CellhostError, shorten
from cellhost.models.chat_format import to_chat, with_attachments
from cellhost.models.messages import Message
from cellhost.records.scopes import OWNER, Scope
from cellhost.records.secrets import Secrets
from cellhost.records.settings import Settings
from cellhost.settings.places import state_path
from cellhost.toolkit.saved_files import SavedFiles
from cellhost.toolkit.storage import Database

_READ = "SELECT body, time, turn, id FROM messages WHERE session_id = ? AND {} ORDER BY turn, id"


class _Home(Protocol):
    @property
    def secrets(self) -> Secrets: ...

    @property
    def settings(self) -> Settings: ...


class Conversation(msgspec.Struct, frozen=True):
    session_id: str
    title: str
    """The start of its first prompt."""
    updated: datetime


class Conversations:
    """The stored conversations of a host's home. Threads and processes can share them."""

    def __init__(self, host: _Home, scope: Scope = OWNER) -> None:
        self._scope = scope
        self._settings = host.settings
        self._secrets = host.secrets
        path = state_path(host.settings, "conversations.db", scope=scope)
        self._database = Database(path, stored.migrate, stored.VERSION)
        weakref.finalize(self, self._database.close)

    def recent(self, limit: int = 20) -> list[Conversation]:
        """The latest first."""
        rows = self._database.query("SELECT * FROM conversations ORDER BY updated DESC LIMIT ?", (limit,))
        return [
            Conversation(row["session_id"], row["title"], datetime.fromtimestamp(row["updated"], UTC)) for row in rows
        ]

    def history(self, session_id: str) -> list[Message]:
        """A whole conversation in the form that belongs to no provider, with the time of each message."""
        with self._database.transaction() as connection:
            return [message for message, _, _ in _read(connection, session_id, "TRUE")]

    def messages(self, session_id: str) -> list[dict[str, Any]]:
        """A whole conversation as chat-completions messages. Empty if there is none."""
        return [*map(to_chat, with_attachments(self.history(session_id)))]

    def delete(self, session_id: str) -> bool:
        """Delete it with its media and its saved files. Says whether there was such a conversation."""
        SavedFiles(self._settings, session_id, scope=self._scope).delete()
        with self._database.transaction() as connection:
            connection.execute("PRAGMA secure_delete = ON")
            count = connection.execute("DELETE FROM conversations WHERE session_id = ?", (session_id,)).rowcount
        self._database.query("PRAGMA wal_checkpoint(TRUNCATE)")  # The log has the pages as they were.
        return count > 0

    def open(self, session_id: str, prompt: Message) -> "StoredTurn":
        return StoredTurn(self._database, self._secrets, session_id, prompt)


class StoredTurn:
    """One run's part of a conversation. The prompt goes in with the first reply, so a failed request leaves nothing."""

    def __init__(self, database: Database, secrets: Secrets, session_id: str, prompt: Message) -> None:
        self._secrets = secrets
        self._database = database
        self._session_id = session_id
        self._prompt = prompt
        self._turn: int | None = None
        self._result_rows: dict[str, int] = {}
        self._purpose = ""
        self._earlier: list[Message] | None = None
        """The turns before this one, if all were read."""
        self._added: dict[int, Message] = {}

    def load(self, origin: str, budget: int) -> History:
        """The conversation's summary and all that follows it, and then the prompt.

        A summary that was made for another model or budget is passed over if the whole conversation may fit this one.
        """
        self._purpose = f"{origin} {budget}"
        with self._database.transaction() as connection:
            query = (
                "SELECT text, last_turn, last_id FROM summaries WHERE session_id = :id AND (made_for = :purpose "
                "OR (SELECT sum(length(body)) FROM messages WHERE session_id = :id) > :bytes)"
            )
            values = {"id": self._session_id, "purpose": self._purpose, "bytes": budget * BYTES_PER_TOKEN}
            summary, turn, last = connection.execute(query, values).fetchone() or ("", 0, 0)
            rows = _read(connection, self._session_id, "(turn, id) > (?, ?)", turn, last)
            if rows and not rows[0][1]:
                rows[:0] = _read(connection, self._session_id, "turn = ? AND id = turn", turn)
        self._earlier = None if summary else [message for message, _, _ in rows]
        return History([*steps_of(rows), Step([self._prompt], is_prompt=True)], summary)

    def add(self, messages: Sequence[Message]) -> tuple[int, int]:
        """Give the position of the last."""
        session_id = self._session_id
        with self._database.transaction() as connection:
            title = (
                shorten(" ".join(self._secrets.mask(self._prompt.text[:4000]).split()))
                .encode(errors="replace")
                .decode()
            )
            connection.execute(
                "INSERT INTO conversations VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET updated = excluded.updated",
                (session_id, title, time.time()),
            )
            # The conversation may have been deleted since the last step.
            if not (self._turn and self._has(connection, self._turn)):
                self._turn = stored.insert(connection, session_id, None, self._masked(self._prompt))
            numbers = [stored.insert(connection, session_id, self._turn, self._masked(message)) for message in messages]
        self._added |= zip(numbers, messages, strict=True)
        self._result_rows = {message.call_id: number for message, number in zip(messages, numbers, strict=True)}
        return self._turn, numbers[-1]

    def replace_result(self, message: Message) -> None:
        """Change the result of a call in the step that was added last."""
        with self._database.transaction() as connection:
            self._added[number := self._result_rows[message.call_id]] = message
            if self._has(connection, number):
                stored.update(connection, self._session_id, number, message)

    def keep_summary(self, text: str, position: tuple[int, int]) -> None:
        masked = self._secrets.mask(text)
        with self._database.transaction() as connection:
            if self._has(connection, position[1]):
                connection.execute(
                    "REPLACE INTO summaries VALUES (?, ?, ?, ?, ?)",
                    (self._session_id, *position, masked, self._purpose),
                )

    def user_prompts(self) -> list[str]:
        rows = self._database.query(_READ.format("id = turn"), (self._session_id,))
        prompts = [stored.read_text(row["body"]) for row in rows]
        prompts += [] if self._turn else [(self._prompt.origin, self._prompt.text)]
        return [text for origin, text in prompts if not origin]

    def whole(self) -> list[Message]:
        """The conversation up to the end of this turn. What a summary stood for is read only now."""
        earlier = self._earlier
        if earlier is None:
            with self._database.transaction() as connection:
                rows = _read(connection, self._session_id, "turn < coalesce(?, turn + 1)", self._turn)
            if not (earlier := [message for message, _, _ in rows]):
                raise CellhostError("The conversation has been deleted. Read `result.messages` before you delete it.")
        return [*earlier, *([self._prompt] if self._added else []), *self._added.values()]

    def _masked(self, message: Message) -> Message:
        """A user may paste a key, and a model repeat it. Results come masked."""
        mask, content = self._secrets.mask, message.content
        if isinstance(content, tuple):
            content = tuple(replace(part, text=mask(part.text), url=mask(part.url)) for part in content)
        calls = tuple(replace(call, arguments=self._secrets.mask_json(call.arguments)) for call in message.calls)
        content = mask(content) if isinstance(content, str) else content
        return replace(message, content=content, calls=calls, native=mask(message.native))

    def _has(self, connection: Connection, number: int) -> bool:
        query = "SELECT 1 FROM messages WHERE id = ? AND session_id = ?"
        return bool(connection.execute(query, (number, self._session_id)).fetchone())


def _read(
    connection: Connection, session_id: str, condition: str, *values: int | None
) -> list[tuple[Message, bool, tuple[int, int]]]:
    """Each message, with whether it is a prompt, and its position."""
    rows = connection.execute(_READ.format(condition), (session_id, *values)).fetchall()
    return [(stored.read(connection, body, when), number == turn, (turn, number)) for body, when, turn, number in rows]
