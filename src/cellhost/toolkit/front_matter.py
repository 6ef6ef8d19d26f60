"""Reads the YAML at the top of a SKILL.md, forgiving the slips that real skills have."""

import re
from contextlib import suppress
from typing import Any
from unicodedata import normalize

import yaml

from cellhost.errors import CellhostError

_MAX_CHARACTERS = 64_000
_MAX_DEPTH = 20
_BLOCK = re.compile(r"\s*+---[ \t]*+\n(.*?)^---[ \t]*+$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^([\w-]++)[ \t]*+:", re.MULTILINE)
_INDENT = re.compile(r"^[ \t]+", re.MULTILINE)
# A base loader builds only text, lists and mappings, so that `version: 1.10` and `name: no` stay as written.
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


def split_front_matter(text: str) -> tuple[dict[str, Any], str]:
    """The fields and the body of a text whose lines end in `\\n`."""
    if not (block := _BLOCK.match(text)):
        raise CellhostError("it has no front matter. Begin it with `name:` and `description:` between two `---` lines")
    if len(block[1]) > _MAX_CHARACTERS:
        raise CellhostError(f"its front matter is over the limit of {_MAX_CHARACTERS:,} characters")
    head = normalize("NFC", block[1]).replace("\N{NO-BREAK SPACE}", " ")
    return _mapping(head) or _field_by_field(head), text[block.end() :].strip()


def _field_by_field(text: str) -> dict[str, Any]:
    """Keep each field that is valid YAML, and take the others as plain text."""
    _, *parts = _FIELD.split(_INDENT.sub(lambda indent: indent[0].expandtabs(4), text))
    fields: dict[str, Any] = {}
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        fields |= _mapping(f"{key}: {value}") or {key: " ".join(value.split())}
    return fields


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
