"""Coerces a value that misses its schema, where it has only one reading."""

from collections.abc import Container
from typing import Any

import msgspec

from cellhost.records.specs import Schema
from cellhost.schema.portable import json_type

_ANY = frozenset(("string", "boolean", "integer", "number", "array", "object", "null"))
_WORDS = {"true": True, "false": False, "null": None, "none": None, "": None}


def types_of(schema: Schema | bool) -> frozenset[str]:
    """The JSON types that a schema may accept."""
    if not isinstance(schema, dict):
        return _ANY
    if kind := schema.get("type"):
        kinds = frozenset([kind] if isinstance(kind, str) else kind)
        return kinds | {"integer"} if "number" in kinds else kinds
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return frozenset().union(*map(types_of, branches))
    return _ANY


def without_blanks(arguments: dict[str, Any], schema: Schema, siblings: Container[str] = ()) -> dict[str, Any]:
    """Drop what a model sends to mean "not given".

    That is null for an optional parameter that can't be null, and null or empty for a sibling command's.
    """
    properties, required = schema.get("properties", {}), schema.get("required", ())

    def is_blank(name: str, value: Any) -> bool:
        if name in properties:
            return value is None and name not in required and "null" not in types_of(properties[name])
        return name in siblings and (value is None or value in ("", [], {}))

    return {name: value for name, value in arguments.items() if not is_blank(name, value)}


def coerce(value: Any, schema: Schema | bool) -> Any:
    if not isinstance(schema, dict):
        return value
    wanted = types_of(schema)
    if isinstance(value, str) and "string" not in wanted:
        value = _read_text(value, wanted)
    if isinstance(value, float) and "number" not in wanted and value.is_integer() and abs(value) < 2**53:
        return int(value) if "integer" in wanted else value
    if not isinstance(value, list | dict):
        return value
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        matching = [branch for branch in branches if json_type(value) in types_of(branch)]
        value = coerce(value, matching[0]) if len(matching) == 1 else value
    if isinstance(value, list):
        positions, rest = schema.get("prefixItems", ()), schema.get("items", True)
        return [coerce(item, positions[at] if at < len(positions) else rest) for at, item in enumerate(value)]
    properties, rest = schema.get("properties", {}), schema.get("additionalProperties", True)
    return {name: coerce(item, properties.get(name, rest)) for name, item in without_blanks(value, schema).items()}


def _read_text(text: str, wanted: frozenset[str]) -> Any:
    word = text.strip().lower() if len(text) < 10 else None
    try:
        value = _WORDS[word] if word in _WORDS else msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text
    whole = isinstance(value, float) and value.is_integer() and "integer" in wanted
    return value if whole or json_type(value) in wanted else text
