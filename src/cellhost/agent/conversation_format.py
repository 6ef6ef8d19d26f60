"""The tables of conversations.db, how a message goes into them and comes out, and the migration from format 1."""

import base64
import json
from collections.abc import Callable
from sqlite3 import Connection

import msgspec
from msgspec.structs import replace

from cellhost.models.chat_format import CHAT, from_chat
from cellhost.models.messages import Message
from cellhost.records.media import Media
from cellhost.records.values import to_json
from cellhost.system.files import digest

VERSION = 2

# Messages are read by turn, so two runs that share a conversation at once are stored one after the other.
# A turn is named by the id of its prompt. In a body, the digest of each medium stands in place of its data.
_CONVERSATIONS = (
    "CREATE TABLE conversations (session_id TEXT PRIMARY KEY, title TEXT NOT NULL, updated REAL NOT NULL)",
    "CREATE INDEX conversations_by_age ON conversations (updated)",
)
_OWNER = "session_id TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE"
_MESSAGES = (
    f"CREATE TABLE messages (id INTEGER PRIMARY KEY AUTOINCREMENT, {_OWNER}, turn INTEGER, time REAL, body BLOB)",
    "CREATE INDEX messages_in_order ON messages (session_id, turn, id)",
    f"CREATE TABLE summaries ({_OWNER} PRIMARY KEY, last_turn INTEGER, last_id INTEGER, text TEXT, made_for TEXT)",
    "CREATE TABLE media (digest TEXT PRIMARY KEY, data BLOB NOT NULL)",
    f"CREATE TABLE media_uses ({_OWNER}, digest TEXT NOT NULL, PRIMARY KEY (session_id, digest))",
    "CREATE INDEX media_uses_by_digest ON media_uses (digest)",
    """CREATE TRIGGER delete_unused_media AFTER DELETE ON media_uses
    WHEN NOT EXISTS (SELECT 1 FROM media_uses WHERE digest = old.digest)
    BEGIN DELETE FROM media WHERE digest = old.digest; END""",
)
_decode = msgspec.json.Decoder(Message).decode


def migrate(connection: Connection, found: int) -> None:
    for statement in _MESSAGES if found else _CONVERSATIONS + _MESSAGES:
        connection.execute(statement)
    if found == 1:
        _copy_format_1(connection)


def insert(connection: Connection, session_id: str, turn: int | None, message: Message) -> int:
    """Give the message's id. With no `turn`, it is the prompt of a new one."""
    values = (session_id, turn, message.time, _body(connection, session_id, message))
    number = connection.execute("INSERT INTO messages VALUES (NULL, ?, ?, ?, ?)", values).lastrowid
    assert number
    if turn is None:
        connection.execute("UPDATE messages SET turn = id WHERE id = ?", (number,))
    return number


def update(connection: Connection, session_id: str, number: int, message: Message) -> None:
    values = (message.time, _body(connection, session_id, message), number)
    connection.execute("UPDATE messages SET time = ?, body = ? WHERE id = ?", values)


def read(connection: Connection, body: bytes, time: float | None) -> Message:
    def load(media: Media) -> str:
        [data] = connection.execute("SELECT data FROM media WHERE digest = ?", (media.data,)).fetchone()
        return base64.b64encode(data).decode()

    return replace(_with_media_data(_decode(body), load), time=time)


def read_text(body: bytes) -> tuple[str, str]:
    """A message's origin and its text, with no media loaded."""
    return (message := _decode(body)).origin, message.text


def _body(connection: Connection, session_id: str, message: Message) -> bytes:
    def store(media: Media) -> str:
        key = digest(data := base64.b64decode(media.data))
        connection.execute("INSERT OR IGNORE INTO media VALUES (?, ?)", (key, data))
        connection.execute("INSERT OR IGNORE INTO media_uses VALUES (?, ?)", (session_id, key))
        return key

    return to_json(replace(_with_media_data(message, store), time=None))


def _with_media_data(message: Message, data_of: Callable[[Media], str]) -> Message:
    if not message.media:
        return message
    parts = (
        replace(part, media=replace(part.media, data=data_of(part.media))) if part.media else part
        for part in message.parts
    )
    return replace(message, content=tuple(parts))


def _copy_format_1(connection: Connection) -> None:
    """It held chat-completions messages, with neither their times nor the names of their servers."""
    turn = None
    steps = connection.execute("SELECT session_id, id = turn, messages FROM steps ORDER BY session_id, turn, id")
    for session_id, is_prompt, messages in steps:
        for chat in json.loads(b"[%b]" % messages):
            message = from_chat(chat, "" if is_prompt else CHAT)
            number = insert(connection, session_id, None if is_prompt else turn, message)
            turn = number if is_prompt else turn
    connection.execute("DROP TABLE steps")
    connection.execute("ALTER TABLE conversations DROP COLUMN size")
