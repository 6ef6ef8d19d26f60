"""The commands of `memory`."""

import re
from collections import Counter
from datetime import date
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import asdict, replace

from cellhost import BaseCell, CallError, shorten

from .memories import MAX_QUERY_WORDS, Entry, Memories
from .words import words_of

Result = dict[str, Any]
Offset = Annotated[int, Meta(ge=0, le=1_000_000_000)]
Tags = str | list[str]
Source = str | int

_MAX_CHARACTERS = 200_000
_MAX_QUERY_CHARACTERS = 10_000
_DETAILS = ("title", "category", "tags", "schema_type", "metadata")
_SOURCE = re.compile(r"(?:memory:)?([1-9]\d{0,17})")
_SECRET = re.compile(
    r"\b(?:sk-(?=[\w-]{0,40}\d)[\w-]{20}|gh[pousr]_\w{30}|github_pat_\w{20}|AKIA[0-9A-Z]{16}|xox[abp]-[\w-]{10})"
    r"|PRIVATE KEY-----|(?i:password|api[_ -]?key|密码)\"? ?[:=：] ?\"?(?=[!-~]{0,40}\d)[!-~]{6}"
)


class Memory(BaseCell):
    """Keeps notes from one conversation to the next. Search it before asking the user what they may have told you."""

    def on_load(self) -> None:
        self._memories = Memories(self.data_dir / "memory.db")

    def on_unload(self) -> None:
        self._memories.close()

    def _cmd_store(
        self,
        title: str,
        content: str,
        category: str = "general",
        tags: Tags = "",
        schema_type: str = "general",
        memory_key: str = "",
        metadata: dict[str, Any] | None = None,
        allow_sensitive: bool = False,
    ) -> Result:
        """Keep a note. It replaces any with the same `memory_key`.

        Args:
            title: A short heading.
            content: The note.
            category: A group, such as user or project.
            tags: Labels, between commas.
            schema_type: A second kind of group.
            memory_key: Your own name for one note.
            metadata: Any data to keep with it.
            allow_sensitive: Whether to keep what looks like a password or a key.
        """
        entry = Entry(
            title=title.strip(),
            content=content,
            category=category.strip() or "general",
            tags=_tags(tags),
            schema_type=schema_type.strip() or "general",
            memory_key=memory_key.strip() or None,
            metadata=metadata or {},
        )
        _check(entry, [] if allow_sensitive else [title, content, entry.tags, metadata])
        with self._memories.changing():
            earlier = self._memories.newest({"memory_key": entry.memory_key}, 1) if entry.memory_key else []
            entry.id = earlier[0].id if earlier else None
            self._memories.save(entry)
        if not earlier:
            return _done("created", entry)
        was = {name: value for name in _DETAILS if (value := getattr(earlier[0], name)) != getattr(entry, name)}
        return _done("updated", entry) | {"replaced": earlier[0].content} | ({"replaced_fields": was} if was else {})

    def _cmd_search(
        self,
        query: str,
        schema_type: str = "",
        category: str = "",
        tags: Tags = "",
        source: Source = "",
        date_from: date | None = None,
        date_to: date | None = None,
        limit: Annotated[int, Meta(ge=1, le=100)] = 10,
        offset: Offset = 0,
    ) -> Result:
        """Find notes. Those with the most of the words come first.

        Args:
            query: Plain words, in any language.
            schema_type: A second kind of group.
            category: A group, such as user or project.
            tags: Labels, between commas.
            source: A note's `source` or `id`.
            date_from: The first day, in UTC.
            date_to: The last day, in UTC.
            limit: The most notes to give.
            offset: How many to skip.
        """
        filters = {
            "schema_type": schema_type.strip(),
            "category": category.strip(),
            "tags": _tags(tags),
            "id": _id(source),
            "date_from": str(date_from or ""),
            "date_to": str(date_to or ""),
        }
        if not query.strip():
            results = [_shown(entry) for entry in self._memories.newest(filters, limit, offset)]
            total = sum(count for _, _, count in self._memories.counts(filters))
        else:
            best, total = self._memories.search(query[:_MAX_QUERY_CHARACTERS], filters, limit, offset)
            results = [_shown(entry) | {"score": round(score, 3)} for entry, score in best]
        found = {"success": True, "found": len(results), "total": total, "results": results}
        return found | _more(offset + len(results), total) | _unused_part(query)

    def _cmd_update(
        self,
        source: Source = "",
        memory_key: str = "",
        title: str = "",
        content: str = "",
        category: str = "",
        tags: Tags | None = None,
        schema_type: str = "",
        metadata: dict[str, Any] | None = None,
        allow_sensitive: bool = False,
    ) -> Result:
        """Change the given fields of the note with this `source` or `memory_key`.

        Args:
            source: A note's `source` or `id`.
            memory_key: Your own name for one note.
            title: A short heading.
            content: The note.
            category: A group, such as user or project.
            tags: Labels, between commas.
            schema_type: A second kind of group.
            metadata: Any data to keep with it.
            allow_sensitive: Whether to keep what looks like a password or a key.
        """
        texts = {"title": title.strip(), "category": category.strip(), "schema_type": schema_type.strip()}
        given: dict[str, Any] = {name: text for name, text in (texts | {"content": content}).items() if text.strip()}
        given |= {"tags": _tags(tags)} if tags not in (None, "") else {}
        given |= {"metadata": metadata} if metadata is not None else {}
        if not given:
            raise CallError("invalid_arguments", "Nothing would change. Give a new `content` or another field.")
        with self._memories.changing():
            entry = replace(self._one(source, memory_key), **given)
            _check(entry, [] if allow_sensitive else list(given.values()))
            self._memories.save(entry)
        return _done("updated", entry)

    def _cmd_delete(self, source: Source = "", memory_key: str = "") -> Result:
        """Delete the note with this `source` or `memory_key`.

        Args:
            source: A note's `source` or `id`.
            memory_key: Your own name for one note.
        """
        with self._memories.changing():
            entry = self._one(source, memory_key)
            self._memories.remove([entry.id])
        return _done("deleted", entry)

    def _cmd_forget(self, query: str = "", source: Source = "", all_matches: bool = False) -> Result:
        """Delete the note that has every word of the query.

        Args:
            query: Plain words, in any language.
            source: A note's `source` or `id`.
            all_matches: Whether to delete them all if several do.
        """
        if not (query.strip() or source):
            raise CallError("invalid_arguments", "Say what to forget, by `query` or `source`.")
        if len(query) > _MAX_QUERY_CHARACTERS:  # Cut short, it would match more notes.
            raise CallError("too_large", f"`query` can have {_MAX_QUERY_CHARACTERS} characters. Give fewer words.")
        with self._memories.changing():
            ids = self._memories.with_every_word(query) if query.strip() else [self._one(source, "").id or 0]
            ids = [id for id in ids if not source or id == _id(source)]
            entries = [_heading(entry) for entry in self._memories.get(ids[-10:])]
            if len(ids) > 1 and not all_matches:
                message = f"{len(ids)} notes match, so none was deleted. Give one's `source`, or set `all_matches`."
                return CallError("invalid_arguments", message, matches=entries).result
            self._memories.remove(ids)
        return {"success": True, "forgotten": len(ids), "entries": entries}

    def _cmd_merge(self, memory_key: str = "", schema_type: str = "", sources: list[Source] | None = None) -> Result:
        """Join notes that share a title and groups, or else the given ones. No text is lost.

        Args:
            memory_key: Your own name for one note.
            schema_type: A second kind of group.
            sources: The notes to join, into the first.
        """
        merged, reasons, removed = [], [], 0
        with self._memories.changing():
            if sources:
                groups = [list(dict.fromkeys(self._one(source, "").id or 0 for source in sources))]
            else:
                keyed = self._one("", memory_key).id if memory_key else None
                groups = self._memories.namesakes({"schema_type": schema_type.strip()})
                groups = [group for group in groups if keyed is None or keyed in group]
            for group in groups:
                entry = _joined(self._memories.get(group))
                if isinstance(entry, str):
                    if sources or memory_key:
                        raise CallError("invalid_arguments", f"These notes can't be joined: {entry}.")
                    reasons.append({"sources": [f"memory:{id}" for id in group], "why": entry})
                    continue
                self._memories.remove(group)
                self._memories.save(entry)
                merged.append(_heading(entry))
                removed += len(group) - 1
        counts = {"merged": len(merged), "removed": removed, "skipped": len(groups) - len(merged)}
        return {"success": True, **counts, "entries": merged[:100]} | ({"not_merged": reasons[:100]} if reasons else {})

    def _cmd_list(
        self,
        schema_type: str = "",
        category: str = "",
        limit: Annotated[int, Meta(ge=0, le=1000)] = 20,
        offset: Offset = 0,
    ) -> Result:
        """Count the notes, and give the titles of the newest.

        Args:
            schema_type: A second kind of group.
            category: A group, such as user or project.
            limit: The most notes to give.
            offset: How many to skip.
        """
        filters = {"schema_type": schema_type.strip(), "category": category.strip()}
        categories, schemas = Counter[str](), Counter[str]()
        for its_category, its_schema, count in self._memories.counts(filters):
            categories[its_category] += count
            schemas[its_schema] += count
        entries = [_heading(entry) for entry in self._memories.newest(filters, limit, offset)]
        return {
            "success": True,
            "total": categories.total(),
            "categories": dict(categories),
            "schemas": dict(schemas),
            "entries": entries,
        } | _more(offset + len(entries), categories.total())

    def _one(self, source: Source, memory_key: str) -> Entry:
        filters = {"id": _id(source), "memory_key": memory_key.strip()}
        if not any(filters.values()):
            raise CallError("invalid_arguments", "Say which note, by `source` or `memory_key`. `search` gives both.")
        if found := self._memories.newest(filters, 1):
            return found[0]
        wanted = " and ".join(f"the {name} {shorten(repr(value))}" for name, value in filters.items() if value)
        raise CallError("invalid_arguments", f"No note has {wanted}. Find it with `search`.")


def _joined(entries: list[Entry]) -> Entry | str:
    """One entry with all that these hold, or else why there can't be one."""
    first = entries[0]
    keys = [entry.memory_key for entry in entries if entry.memory_key]
    if len(keys) > 1:
        return "more than one has a memory_key"
    parts = (item.content if item.title == first.title else f"{item.title}: {item.content}" for item in entries)
    if len(content := "\n\n".join(dict.fromkeys(parts))) > _MAX_CHARACTERS:
        return f"together they have over {_MAX_CHARACTERS} characters"
    values: dict[str, list[Any]] = {}
    for name, value in (pair for entry in entries for pair in entry.metadata.items()):
        if value not in values.setdefault(name, []):
            values[name].append(value)
    # A note has one category and one schema type, so the others' become tags.
    groups = [name for entry in entries for name in (entry.category, entry.schema_type)]
    others = [name for name in groups if name not in ("general", first.category, first.schema_type)]
    return replace(
        first,
        content=content,
        tags=_tags([tag for entry in entries for tag in entry.tags] + others),
        memory_key=keys[0] if keys else None,
        metadata={name: found[0] if len(found) == 1 else found for name, found in values.items()},
    )


def _more(given: int, total: int) -> Result:
    return {"next_offset": given} if given < total else {}


def _unused_part(query: str) -> Result:
    words = words_of(query[:_MAX_QUERY_CHARACTERS])
    if len(query) > _MAX_QUERY_CHARACTERS or len(words) > MAX_QUERY_WORDS:
        return {"note": f"Only the first {min(len(words), MAX_QUERY_WORDS)} words of `query` were used."}
    return {"note": "`query` has no letters or digits, and only those count."} if query.strip() and not words else {}


def _check(entry: Entry, screened: list[object]) -> None:
    if not (entry.title or entry.content.strip()):
        raise CallError("invalid_arguments", "The note is blank. Give a `title` and a `content`.")
    if sum(len(str(value)) for value in asdict(entry).values()) > _MAX_CHARACTERS:
        raise CallError("too_large", f"A note can have {_MAX_CHARACTERS} characters. Keep longer text in a file.")
    if any(_SECRET.search(str(value)) for value in screened):
        message = "This looks like a password or a key, which every later conversation could read."
        raise CallError("denied", f"{message} Leave it out, or set `allow_sensitive` if the user wants it kept.")


def _id(source: Source) -> int | None:
    if source == "":
        return None
    if found := _SOURCE.fullmatch(str(source).strip()):
        return int(found[1])
    raise CallError("invalid_arguments", f"{shorten(repr(source))} isn't a note's `source`, such as 'memory:12'.")


def _tags(tags: Tags | None) -> list[str]:
    listed = re.split("[,，、]", tags) if isinstance(tags, str) else tags or []
    return list(dict.fromkeys(filter(None, map(str.strip, listed))))


def _heading(entry: Entry) -> Result:
    return {"id": entry.id, "source": f"memory:{entry.id}", "title": entry.title, "memory_key": entry.memory_key}


def _shown(entry: Entry) -> Result:
    return _heading(entry) | asdict(entry)


def _done(action: str, entry: Entry) -> Result:
    return {"success": True, "action": action} | _heading(entry)
