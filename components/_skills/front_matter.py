"""Reads the YAML at the top of a SKILL.md, forgiving the slips that real skills have."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from unicodedata import normalize

import yaml

from cellhost import CellhostError

_MAX_CHARACTERS = 64_000
_MAX_DEPTH = 20
_BLOCK = re.compile(r"\s*+---[ \t]*+\n(.*?)^---[ \t]*+$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^([\w-]++)[ \t]*+[:：]", re.MULTILINE)
_INDENT = re.compile(r"^[ \t]+", re.MULTILINE)
_UNQUOTED_WITH_COMMENT = re.compile(r"\s*+[^\"'|>#].*?\s#", re.DOTALL)
_NOT_A_COMMENT = re.compile(r"^[ \t]*+([^#\s].*)", re.MULTILINE)
# A base loader builds only text, lists and mappings, so that `version: 1.10` and `name: no` stay as written.
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Document(NamedTuple):
    fields: dict[str, Any]
    body: str
    warnings: list[str]
    """One for each part of the front matter that isn't in `fields`, or isn't there as YAML."""


def split_front_matter(text: str) -> Document:
    """The text's lines must end in `\\n`."""
    if not (block := _BLOCK.match(text)):
        raise CellhostError("it has no front matter. Begin it with `name:` and `description:` between two `---` lines")
    if len(block[1]) > _MAX_CHARACTERS:
        raise CellhostError(f"its front matter is over the limit of {_MAX_CHARACTERS:,} characters")
    head = normalize("NFC", block[1]).replace("\N{NO-BREAK SPACE}", " ")
    before, *parts = _FIELD.split(_INDENT.sub(lambda indent: indent[0].expandtabs(4), head))
    written = list(zip(parts[::2], parts[1::2], strict=True))
    warnings = list(_losses(written))
    if not (fields := _mapping(head)):
        if line := _NOT_A_COMMENT.search(before):
            warnings.append(f"Its front matter begins with {line[1][:80]!r}, which is no field and is ignored.")
        fields = {}
        for key, value in written:
            if not (field := _mapping(f"{key}: {value}")):
                warnings.append(f"`{key}` isn't simple YAML, so it is read as plain text. Put its value in quotes.")
            fields |= field or {key: " ".join(value.split())}
    return Document(fields, text[block.end() :].strip(), warnings)


def _losses(written: list[tuple[str, str]]) -> Iterator[str]:
    """What YAML drops without an error."""
    for key, count in Counter(key for key, _ in written).items():
        if count > 1:
            yield f"`{key}` is given {count} times, and only the last counts."
    description = dict(written).get("description", "").partition("\n#")[0]
    if _UNQUOTED_WITH_COMMENT.match(description) and _mapping(f"description: {description}"):
        yield "Its description ends at the `#`, which begins a comment. To keep the rest, put it in quotes."


def _mapping(text: str) -> dict[str, Any] | None:
    with suppress(yaml.YAMLError):
        if _is_modest(text) and isinstance(value := yaml.load(text, _Loader), dict):
            return value
    return None


def _is_modest(text: str) -> bool:
    """Aliases can multiply a few lines into gigabytes, and deep nesting overflows the C parser's stack."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH or isinstance(event, yaml.AliasEvent):
            return False
    return True
