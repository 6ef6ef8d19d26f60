"""The tightest rules that providers are known to hold a tool definition to."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from cellhost.records.policies import Limits
from cellhost.records.specs import Schema
from cellhost.schema.portable import has_type, map_subschemas

_NOT_AT_ROOT = ("oneOf", "anyOf", "allOf", "enum", "not")


def problems(definition: Mapping[str, Any], description_chars: int = Limits().description_chars) -> list[str]:
    """Why a provider would refuse this chat-completions tool definition. Empty if none would."""
    function = definition.get("function")
    if definition.get("type") != "function" or not isinstance(function, dict):
        return ['A tool must be {"type": "function", "function": {...}}.']
    found = []
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", str(function.get("name") or "")):
        found.append("The name must be 1 to 64 letters, digits, `_` or `-`.")
    if len(function.get("description") or "") > description_chars:
        found.append(f"The description is over {description_chars:,} characters.")
    root = function.get("parameters")
    if not isinstance(root, dict) or root.get("type") != "object" or not isinstance(root.get("properties"), dict):
        return [*found, "The root schema needs `type: object` and `properties`."]
    found += [f"The root schema can't have `{keyword}`." for keyword in _NOT_AT_ROOT if keyword in root]
    for schema in _every_schema(root):
        found += _schema_problems(schema, bool(function.get("strict")))
    return list(dict.fromkeys(found))


def _every_schema(root: Schema) -> list[Schema]:
    found = []

    def visit(schema: Schema) -> Schema:
        found.append(schema)
        return map_subschemas(schema, visit)

    visit(root)
    return found


def _schema_problems(schema: Schema, strict: bool) -> Iterator[str]:
    if "$ref" in schema:
        yield "References (`$ref`) must be inlined."
    if has_type(schema, "array") and not isinstance(schema.get("items"), dict):
        yield "Every array needs `items`."
    if not strict:
        return
    if "default" in schema:
        yield "Strict mode refuses `default`."
    if not ("type" in schema or "anyOf" in schema):
        yield "In strict mode every value needs a `type`."
    if has_type(schema, "object"):
        if schema.get("additionalProperties") is not False:
            yield "In strict mode every object needs `additionalProperties: false`."
        if set(schema.get("required", ())) != set(schema.get("properties", ())):
            yield "In strict mode every object must list all its properties in `required`."
