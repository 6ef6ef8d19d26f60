"""A quick yes for values that plainly fit, which spares most calls the cost and the import of jsonschema.

It never refuses anything: a no only means that jsonschema decides.
"""

from collections.abc import Callable
from typing import Any

from cellhost.worker.protocol import Schema

Test = Callable[[Any], bool]

_NOTES = {"description", "default", "format", "examples", "title", "contentEncoding", "deprecated"}
_SCALARS: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
}


def plainly_fits(schema: Schema | bool) -> Test:
    """A test that passes only values which the schema accepts and mending would leave alone."""
    if isinstance(schema, bool):
        return lambda value: schema
    rules = schema.keys() - _NOTES
    kind = schema.get("type")
    if not rules:
        return lambda value: True
    if rules == {"anyOf"}:
        branches = [plainly_fits(branch) for branch in schema["anyOf"]]
        return lambda value: any(branch(value) for branch in branches)
    if kind == "array" and rules <= {"type", "items"}:
        item = plainly_fits(schema.get("items", True))
        return lambda value: type(value) is list and all(map(item, value))
    if kind == "object" and rules <= {"type", "properties", "required", "additionalProperties"}:
        return _object_test(schema)
    if isinstance(kind, str) and (types := _SCALARS.get(kind)):
        if rules == {"type"}:
            return lambda value: type(value) in types
        if rules == {"type", "enum"}:
            choices = [choice for choice in schema["enum"] if type(choice) in types]
            return lambda value: type(value) in types and value in choices
        if rules <= {"type", "minimum", "maximum"} and int in types:
            low, high = schema.get("minimum", float("-inf")), schema.get("maximum", float("inf"))
            return lambda value: type(value) in types and low <= value <= high
    return lambda value: False


def _object_test(schema: Schema) -> Test:
    properties = {name: plainly_fits(item) for name, item in schema.get("properties", {}).items()}
    other = plainly_fits(schema.get("additionalProperties", True))
    required = frozenset(schema.get("required", ()))

    def test(value: Any) -> bool:
        if type(value) is not dict or not required <= value.keys():
            return False
        for name, item in value.items():  # noqa: SIM110 (a generator would double the cost of a small call)
            if not properties.get(name, other)(item):
                return False
        return True

    return test
