"""The tools that a request offers. Past the provider's limit, that is a choice of them and a way to find more."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import chain
from typing import Annotated, Any

import msgspec

from cellhost.errors import CallError, Result, shorten
from cellhost.models.messages import Json
from cellhost.records.sources import CellInfo
from cellhost.schema.strict import strict_tool

_PAGE = 10
_UNSPACED = "\u2e80-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_LONGEST_QUERY = 10_000


class _Search(msgspec.Struct):
    query: str | None = None
    page: Annotated[int, msgspec.Meta(ge=1)] | None = None


class Catalog:
    """The tools of one version of the registry that a loop may use."""

    def __init__(
        self,
        version: int,
        cells: Mapping[str, CellInfo],
        allowed: frozenset[str] | None,
        limit: int,
        max_bytes: int | None,
        strict: bool,
    ) -> None:
        self.version = version
        self.cells = cells
        offered = (name for name, cell in cells.items() if not cell.unavailable)
        self.tools = {name: cells[name] for name in offered if allowed is None or name in allowed}
        self.finder: str | None = None
        """The name of the tool that finds the others, if there are too many to offer."""
        self._limit = limit
        self._max_bytes = max_bytes
        self._strict = strict
        self._strict_definitions: dict[str, Json] = {}
        self._sizes: dict[str, int] = {}
        if len(self.tools) > limit or (max_bytes and sum(map(self._size, self.tools)) > max_bytes):
            self.finder = "find_tools"
            while self.finder in cells:
                self.finder += "_"

    def offer(self, recent: Iterable[str], prompt: str) -> tuple[Json, ...]:
        """The definitions, always in the registry's order."""
        if not self.finder:
            return self._all
        lately = list(dict.fromkeys(name for name in recent if name in self.tools))
        ranked = self._ranked(prompt)
        # What the model has just found or written comes first, or a tight limit would hide it.
        wanted = [lately[:_PAGE], self._built_in, lately[: self._limit // 2], ranked, self.tools]
        if self._max_bytes:  # The built-in tools alone would fill a small context.
            wanted[1:1] = [ranked[:2], [name for name in chain(ranked, self.tools) if name not in self._built_in]]
        room = (self._max_bytes or math.inf) - len(msgspec.json.encode(self._finder_definition))
        chosen: set[str] = set()
        for name in chain(*wanted):
            if len(chosen) == self._limit - 1:
                break
            if name not in chosen and (not chosen or self._size(name) <= room):
                chosen.add(name)
                room -= self._size(name)
        return (*map(self._definition, sorted(chosen, key=self._positions.__getitem__)), self._finder_definition)

    def find(self, arguments: dict[str, Any]) -> Result:
        """The finder's one command."""
        try:
            search = msgspec.convert(arguments, _Search, strict=False)
        except msgspec.ValidationError as error:
            return CallError("invalid_arguments", str(error)).result
        query, size = (search.query or "").strip(), min(_PAGE, self._limit - 1)
        matches = self._ranked(query) if query else list(self.tools)
        start = ((search.page or 1) - 1) * size
        found = [{"name": name, "description": shorten(self._about(name), 200)} for name in matches[start:][:size]]
        note = "You can call these now." if found else "Try other words, or no query to page through every tool."
        return {"tools": found, "matches": len(matches), "note": note}

    @cached_property
    def _all(self) -> tuple[Json, ...]:
        return tuple(map(self._definition, self.tools))

    @cached_property
    def _built_in(self) -> list[str]:
        return [name for name, cell in self.tools.items() if cell.source.built_in]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.tools)}

    @cached_property
    def _index(self) -> dict[str, dict[str, int]]:
        """For each word, the tools that have it, and how much it counts there."""
        index: dict[str, dict[str, int]] = defaultdict(dict)
        for name in self.tools:
            for weight, text in ((1, self._about(name)), (3, name)):
                for word in _words(text):
                    index[word][name] = weight
        return dict(index)

    @cached_property
    def _finder_definition(self) -> Json:
        properties = {
            "query": {"type": "string", "description": "A tool's name, or words for what it should do."},
            "page": {"type": "integer", "description": "Which page of the matches, from 1."},
        }
        function = {
            "name": self.finder,
            "description": "There are more tools than are listed here. Search all of them, then call any that fits.",
            "parameters": {"type": "object", "properties": properties, "required": []},
        }
        return {"type": "function", "function": function}

    def _definition(self, name: str) -> Json:
        if not self._strict:
            return self.tools[name].definition
        if name not in self._strict_definitions:
            self._strict_definitions[name] = strict_tool(self.tools[name].definition)
        return self._strict_definitions[name]

    def _size(self, name: str) -> int:
        if name not in self._sizes:
            self._sizes[name] = len(msgspec.json.encode(self.tools[name].definition))
        return self._sizes[name]

    def _about(self, name: str) -> str:
        return str(self.tools[name].definition["function"].get("description", ""))

    def _ranked(self, query: str) -> list[str]:
        """The tools that share a word with the query. Rare words count most, and a whole name more than any."""
        scores: defaultdict[str, float] = defaultdict(float)
        for word in _words(query[:_LONGEST_QUERY]):
            for name, weight in (having := self._index.get(word, {})).items():
                scores[name] += weight * math.log(1 + len(self.tools) / len(having))
        for name in self.tools.keys() & re.findall(r"[\w-]+", query[:_LONGEST_QUERY], re.ASCII):
            scores[name] = math.inf
        return sorted(scores, key=lambda name: (-scores[name], self._positions[name]))


def _words(text: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return list(dict.fromkeys(word.removesuffix("s") for word in _WORD.findall(spaced.casefold())))
