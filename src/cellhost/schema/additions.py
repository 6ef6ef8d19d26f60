"""Finds the rules that plugins added to a cell's schemas and its tool, so that what is advertised is enforced."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from cellhost.errors import CellhostError, shorten
from cellhost.records.specs import CellSpec, CommandSpec, Schema
from cellhost.schema.assertions import linear_matcher, without
from cellhost.schema.portable import map_subschemas, portable
from cellhost.schema.soundness import check_sound
from cellhost.schema.tool import parameters_of

_VALUE_RULES = {"pattern", "format", "enum", "const", "multipleOf", "uniqueItems", "minLength", "maxLength"}
_VALUE_RULES |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"}


def with_additions(written: CellSpec, built: CellSpec, definition: dict[str, Any]) -> CellSpec:
    """`built`, with each command's `added`. `written` is the whole cell as its worker described it."""
    advertised = parameters_of(definition["function"].get("parameters", {}))
    as_written, commands = {command.name: command for command in written.commands}, []
    for command in built.commands:
        own, schema = as_written[command.name], command.schema or {}
        by_tool = {name: _new_rules(advertised.get(name, {}), item) for name, item in parameters_of(schema).items()}
        by_tool = {name: portable(rules) for name, rules in by_tool.items() if rules}
        check_sound(command.name, {"properties": by_tool})
        parts = [_without_own(part, own, written) for part in (schema, {"properties": by_tool})]
        needed = parts if any(_assertions(parts[0])) else parts[1:] if by_tool else []
        commands.append(replace(command, added={"allOf": needed} if needed else None))
    return replace(built, commands=tuple(commands))


def _new_rules(advertised: Schema, own: Schema) -> Schema:
    """What the tool's definition demands of a parameter, beyond the command's schema."""
    rules = {key: value for key, value in advertised.items() if key in _VALUE_RULES and value != own.get(key)}
    outer, inner = advertised.get("items"), own.get("items")
    if isinstance(outer, dict) and isinstance(inner, dict) and (items := _new_rules(outer, inner)):
        rules["items"] = items
    known = own.get("properties", {})
    fields = {
        name: _new_rules(item, known[name])
        for name, item in advertised.get("properties", {}).items()
        if isinstance(item, dict) and isinstance(known.get(name), dict)
    }
    return rules | ({"properties": fields} if any(fields.values()) else {})


def _without_own(schema: Schema, command: CommandSpec, cell: CellSpec) -> Schema:
    """Leave out the patterns and formats that the cell wrote."""
    parameters = {item.name: item.schema for item in command.parameters} | parameters_of(portable(command.schema or {}))

    def stripped(part: Schema, source: object) -> Schema:
        own = {*_texts(source)}
        return without(part, lambda keyword, text: text in own)

    rest = {keyword: value for keyword, value in schema.items() if keyword != "properties"}
    properties = {
        name: stripped(item, parameters.get(name, to_builtins(cell))) if isinstance(item, dict) else item
        for name, item in schema.get("properties", {}).items()
    }
    kept = stripped(rest, to_builtins(cell)) | {"properties": properties}
    for keyword, pattern in _assertions(kept):
        if keyword != "format":
            _check_runnable(pattern, cell, is_key=keyword == "patternProperties")
    return kept


def _check_runnable(pattern: str, cell: CellSpec, is_key: bool) -> None:
    """Python's engine can spin, so it never gets text that a plugin may have copied from the cell."""
    if linear_matcher(pattern) and not is_key:
        return
    try:
        re.compile(pattern)
    except re.error as error:
        raise CellhostError(f"A plugin added the pattern {shorten(pattern)!r}, which is malformed: {error}.") from None
    if any(pattern in text for text in _texts(to_builtins(cell))):
        raise CellhostError(
            f"A plugin took the pattern {shorten(pattern)!r} from the cell, and the host can't run it safely. "
            "Put it in the parameter's annotation."
        )


def _assertions(schema: Schema) -> list[tuple[str, str]]:
    """Each pattern and format, with its keyword."""
    found = [(keyword, text) for keyword, text in schema.items() if keyword in ("pattern", "format")]
    found += [("patternProperties", pattern) for pattern in schema.get("patternProperties", ())]

    def visit(inner: Schema) -> Schema:
        found.extend(_assertions(inner))
        return inner

    map_subschemas(schema, visit)
    return found


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _texts(item)
