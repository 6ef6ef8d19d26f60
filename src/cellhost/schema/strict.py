"""Rewrites a tool definition for providers' strict mode, which holds the model to the schema."""

from typing import Any

import msgspec

from cellhost.records.specs import Schema
from cellhost.schema.portable import has_type

_KEPT = {"type", "description", "enum", "properties", "required", "additionalProperties", "items", "anyOf"}
_INEXPRESSIBLE = {"allOf", "oneOf", "not", "if", "prefixItems", "patternProperties", "dependentSchemas"}


class _NotStrictError(Exception):
    """Strict mode would forbid a value that the tool takes."""


def strict_tool(definition: dict[str, Any]) -> dict[str, Any]:
    """The strict form, in which null stands for a value left out. A tool that has none comes back as it is."""
    function = definition["function"]
    try:
        parameters = _strict({"additionalProperties": False} | function["parameters"])
    except _NotStrictError:
        return definition
    return definition | {"function": function | {"parameters": parameters, "strict": True}}


def _strict(schema: Schema | bool) -> Schema:
    if not isinstance(schema, dict) or schema.keys() & _INEXPRESSIBLE or not schema.keys() & {"type", "anyOf"}:
        raise _NotStrictError
    result = {keyword: value for keyword, value in schema.items() if keyword in _KEPT}
    # The host enforces the other keywords, so the model only has to know of them.
    if notes := [f"{key}: {msgspec.json.encode(schema[key]).decode()}" for key in schema if key not in _KEPT]:
        result["description"] = f"{schema.get('description', '')} ({', '.join(notes)})".lstrip()
    if "anyOf" in schema:
        result["anyOf"] = [_strict(branch) for branch in schema["anyOf"]]
    if has_type(schema, "array"):
        result["items"] = _strict(schema.get("items", True))
    if has_type(schema, "object"):
        if schema.get("additionalProperties", "properties" not in schema) is not False:
            raise _NotStrictError
        required = schema.get("required", ())
        properties = {
            name: _strict(item) if name in required else _nullable(_strict(item))
            for name, item in schema.get("properties", {}).items()
        }
        result |= {"properties": properties, "required": list(properties), "additionalProperties": False}
    return result


def _nullable(schema: Schema) -> Schema:
    if any(has_type(branch, "null") for branch in schema.get("anyOf", [schema])):
        return schema
    bare = {keyword: value for keyword, value in schema.items() if keyword != "description"}
    branches = bare["anyOf"] if [*bare] == ["anyOf"] else [bare]
    described = {"description": schema["description"]} if "description" in schema else {}
    return {"anyOf": [*branches, {"type": "null"}]} | described
