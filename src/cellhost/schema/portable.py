"""Rewrites a JSON Schema into the subset that every provider takes."""

from collections.abc import Callable
from typing import Any

from cellhost.errors import CellhostError
from cellhost.records.specs import Schema

_MAX_NODES = 20_000
_MAX_DEPTH = 40
_DROPPED = {
    "$defs",
    "definitions",
    "$schema",
    "$id",
    "$dynamicRef",
    "$recursiveRef",
    "title",
    "discriminator",
}
_ONE = {"items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames"}
_ONE |= {"unevaluatedItems", "unevaluatedProperties"}
_LIST = {"anyOf", "oneOf", "allOf", "prefixItems"}
_BY_NAME = {"properties", "patternProperties", "dependentSchemas"}
_JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def json_type(value: object) -> str:
    return _JSON_TYPES[type(value)]


def has_type(schema: Schema, kind: str) -> bool:
    declared = schema.get("type")
    return declared == kind or (isinstance(declared, list) and kind in declared)


def map_subschemas(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """A copy with `change` applied to each direct subschema. A property named `type` is never a keyword."""

    def apply(item: Any) -> Any:
        return change(item) if isinstance(item, dict) else item

    result = dict(schema)
    for keyword, value in schema.items():
        if keyword in _ONE:
            result[keyword] = apply(value)
        elif keyword in _LIST:
            result[keyword] = [apply(item) for item in value]
        elif keyword in _BY_NAME:
            result[keyword] = {name: apply(item) for name, item in value.items()}
    return result


def portable(schema: Schema) -> Schema:
    """Inline the references, and give every array its `items` and every enum its `type`.

    A type that contains itself is cut where it recurs, and the worker checks the levels below. A reference
    to another document is never fetched, and accepts anything.
    """
    budget = _MAX_NODES

    def rewrite(node: Schema, open_references: tuple[str, ...], depth: int) -> Schema:
        nonlocal budget
        budget -= 1
        if budget < 0 or depth > _MAX_DEPTH:
            raise CellhostError(f"A schema has over {_MAX_NODES:,} parts or {_MAX_DEPTH} levels.")
        node = {keyword: value for keyword, value in node.items() if keyword not in _DROPPED}
        if (reference := node.pop("$ref", None)) is not None:
            target = _follow(schema, reference)
            if reference in open_references:
                name = reference.rpartition("/")[2].strip("#") or "value"
                return {
                    "type": target.get("type", "object"),
                    "description": f"Another {name}, as above.",
                } | node
            return rewrite(target | node, (*open_references, reference), depth + 1)
        if isinstance(node.get("items"), list):  # A tuple, as drafts before 2020-12 wrote it.
            node["prefixItems"] = node.pop("items")
            node |= {"items": node.pop("additionalItems")} if "additionalItems" in node else {}
        for name, rule in node.pop("dependencies", {}).items():  # Those drafts' name for both of these.
            keyword = "dependentRequired" if isinstance(rule, list) else "dependentSchemas"
            node[keyword] = node.get(keyword, {}) | {name: rule}
        return _complete(map_subschemas(node, lambda child: rewrite(child, open_references, depth + 1)))

    return rewrite(schema, ("#",), 0)


def _follow(document: Schema, reference: str) -> Schema:
    if reference != "#" and not reference.startswith("#/"):
        return {}
    target: Any = document
    for part in reference.split("/")[1:]:
        children = dict(enumerate(target)) if isinstance(target, list) else target
        key = int(part) if isinstance(target, list) else part.replace("~1", "/").replace("~0", "~")
        target = children.get(key) if isinstance(children, dict) else None
    return target if isinstance(target, dict) else {}


def _complete(node: Schema) -> Schema:
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if "enum" in node and "type" not in node:
        types = list(dict.fromkeys(map(json_type, node["enum"])))
        node["type"] = types[0] if len(types) == 1 else types
    if positions := node.get("prefixItems"):
        kinds = unique(positions)
        if not isinstance(node.get("items"), dict):
            node["items"] = kinds[0] if len(kinds) == 1 else {"anyOf": kinds}
            node.setdefault("maxItems", len(positions))
        if kinds == [node["items"]]:
            del node["prefixItems"]
    if has_type(node, "array") and not isinstance(node.get("items"), dict):
        node["items"] = {}
    return node


def unique(schemas: list[Schema]) -> list[Schema]:
    return [schema for index, schema in enumerate(schemas) if schema not in schemas[:index]]
