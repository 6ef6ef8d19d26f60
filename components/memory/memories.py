"""The store behind `memory`: entries in SQLite, and their words in FTS5."""

import heapq
import math
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from cellhost.toolkit.storage import Database

from .words import indexed, leftovers, words_of

MAX_QUERY_WORDS = 128
_WORD_POINTS = 4
"""A lone character of a longer run, which may match by chance, gets one point."""

_SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    memory_key TEXT UNIQUE,
    category TEXT NOT NULL,
    schema_type TEXT NOT NULL,
    tags TEXT NOT NULL,
    updated_at TEXT NOT NULL,
    title TEXT NOT NULL,
    metadata TEXT NOT NULL,
    content TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS entries_by_kind ON entries (category, schema_type);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5(
    title, body, tokenize = "porter unicode61 remove_diacritics 2 categories 'L* N* M*'"
);
"""
_CONDITIONS = {
    "id": "id = :id",
    "memory_key": "memory_key = :memory_key",
    "category": "category = :category",
    "schema_type": "schema_type = :schema_type",
    "date_from": "updated_at >= :date_from",
    "date_to": "substr(updated_at, 1, 10) <= :date_to",
    "tags": "NOT EXISTS (SELECT 1 FROM json_each(:tags) WHERE NOT instr(lower(tags), lower(json_quote(value))))",
}

Filters = Mapping[str, Any]
"""Values for `_CONDITIONS`. An empty one leaves its condition out."""


class Entry(msgspec.Struct, kw_only=True):
    id: int | None = None
    title: str
    content: str
    category: str
    tags: list[str]
    schema_type: str
    memory_key: str | None
    metadata: dict[str, Any]
    updated_at: str = ""


class Ranking(NamedTuple):
    best: list[tuple[Entry, float]]
    """Each with the share of the query's words that it has."""
    total: int


class Memories:
    """Make changes inside `changing()`. They are on the disk when it ends."""

    def __init__(self, path: Path) -> None:
        self._database = Database(path, _SCHEMA)
        self.close = self._database.close

    def changing(self) -> AbstractContextManager[object]:
        return self._database.transaction()

    def save(self, entry: Entry) -> None:
        """Add an entry, or replace the one that has its `id`."""
        entry.updated_at = datetime.now(UTC).isoformat(timespec="seconds")
        row = msgspec.structs.asdict(entry) | {"tags": _json(entry.tags), "metadata": _json(entry.metadata)}
        values = ", ".join(f":{column}" for column in row)
        [(entry.id,)] = self._database.query(
            f"REPLACE INTO entries ({', '.join(row)}) VALUES ({values}) RETURNING id", row
        )
        body = " ".join([entry.content, *entry.tags, entry.memory_key or ""])
        self._database.query(
            "REPLACE INTO words (rowid, title, body) VALUES (?, ?, ?)", (entry.id, indexed(entry.title), indexed(body))
        )

    def remove(self, ids: Iterable[int | None]) -> None:
        listed = [_json(list(ids))]
        for table in ("entries", "words"):
            self._database.query(f"DELETE FROM {table} WHERE rowid IN (SELECT value FROM json_each(?))", listed)

    def get(self, ids: Iterable[int]) -> list[Entry]:
        """Those of the entries that exist, in the order asked."""
        sql = "SELECT entries.* FROM json_each(?) AS wanted JOIN entries ON entries.id = value ORDER BY key"
        return [_entry(row) for row in self._database.query(sql, [_json(list(ids))])]

    def newest(self, filters: Filters, limit: int, offset: int = 0) -> list[Entry]:
        where, values = _where(filters)
        sql = f"SELECT id FROM entries WHERE {where} ORDER BY id DESC LIMIT :limit OFFSET :offset"
        return self.get(row["id"] for row in self._database.query(sql, values | {"limit": limit, "offset": offset}))

    def counts(self, filters: Filters) -> list[sqlite3.Row]:
        """How many entries there are of each category and schema type."""
        where, values = _where(filters)
        sql = f"SELECT category, schema_type, count(*) FROM entries WHERE {where} GROUP BY 1, 2"
        return self._database.query(sql, values)

    def namesakes(self, filters: Filters) -> list[list[int]]:
        """The groups of entries that share a title, a category and a schema type."""
        where, values = _where(filters)
        groups = "GROUP BY lower(title), category, schema_type HAVING count(*) > 1"
        rows = self._database.query(f"SELECT json_group_array(id) FROM entries WHERE {where} {groups}", values)
        return [sorted(msgspec.json.decode(row[0])) for row in rows]

    def with_every_word(self, query: str) -> list[int]:
        words = words_of(query)
        return self._matching(" AND ".join(f'"{word}"' for word in words)) if words else []

    def search(self, query: str, filters: Filters, limit: int, offset: int) -> Ranking:
        """Rank by how many of the words match. Among equals, rarer words win, then words in the title, then newness."""
        hits = {word: self._matching(f'"{word}"') for word in words_of(query)[:MAX_QUERY_WORDS]}
        points = dict.fromkeys(hits, _WORD_POINTS)
        for character in leftovers(query, {word for word in hits if hits[word]})[:MAX_QUERY_WORDS]:
            hits[character], points[character] = self._matching(f'"{character}"'), 1
        scores: dict[int, float] = {}
        for word, ids in hits.items():
            # Over all the words, the bonuses come to less than one point.
            bonus = 0.4 / len(hits) / math.log2(len(ids) + 2)
            in_title = self._matching(f'title : "{word}"') if ids else []
            for found, weight in ((ids, points[word] + bonus), (in_title, bonus)):
                for id in found:
                    scores[id] = scores.get(id, 0) + weight
        if scores and any(filters.values()):
            where, values = _where(filters)
            allowed = self._ids(f"SELECT json_group_array(id) FROM entries WHERE {where}", values)
            scores = {id: scores[id] for id in allowed if id in scores}
        best = heapq.nlargest(offset + limit, sorted(scores, reverse=True), key=scores.__getitem__)[offset:]
        most = sum(points.values())
        return Ranking([(entry, int(scores[entry.id or 0]) / most) for entry in self.get(best)], len(scores))

    def _matching(self, expression: str) -> list[int]:
        return self._ids("SELECT json_group_array(rowid) FROM words WHERE words MATCH :words", {"words": expression})

    def _ids(self, sql: str, values: Mapping[str, Any]) -> list[int]:
        """One JSON array crosses into Python many times faster than a row for each number."""
        return msgspec.json.decode(self._database.query(sql, values)[0][0], type=list[int])


def _where(filters: Filters) -> tuple[str, dict[str, Any]]:
    values = {name: _json(value) if isinstance(value, list) else value for name, value in filters.items() if value}
    return " AND ".join(_CONDITIONS[name] for name in values) or "1", values


def _entry(row: sqlite3.Row) -> Entry:
    return Entry(**dict(row) | {column: msgspec.json.decode(row[column]) for column in ("tags", "metadata")})


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
