"""A quick yes for values that plainly fit, which spares most calls the cost and the import of jsonschema.

It never refuses anything: a no only means that jsonschema decides.
"""

import operator
from collections.abc import Callable
from typing import Any

from cellhost.records.specs import Schema

Test = Callable[[Any], bool]

_NOTES = {"description", "default", "format", "examples", "title", "contentEncoding", "deprecated"}
_SCALARS: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
}
_VALUE_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
_LENGTH_BOUNDS = {"minLength": operator.ge, "maxLength": operator.le, "minItems": operator.ge, "maxItems": operator.le}
_UNDERSTOOD = {
    "string": {"enum", "minLength", "maxLength"},
    "integer": {"enum", *_VALUE_BOUNDS},
    "number": {"enum", *_VALUE_BOUNDS},
    "boolean": {"enum"},
    "null": set(),
    "array": {"items", "prefixItems", "minItems", "maxItems"},
    "object": {"properties", "required", "additionalProperties"},
}


def plainly_fits(schema: Schema | bool) -> Test:
    """A test that passes only values which the schema accepts and coercion would leave alone."""
    if isinstance(schema, bool):
        return lambda value: schema
    rules, kind = schema.keys() - _NOTES, schema.get("type")
    if not rules:
        return lambda value: True
    if rules == {"anyOf"}:
        branches = [plainly_fits(branch) for branch in schema["anyOf"]]
        return lambda value: any(branch(value) for branch in branches)
    if not isinstance(kind, str) or not rules - {"type"} <= _UNDERSTOOD[kind]:
        return lambda value: False
    test = (
        _object_test(schema) if kind == "object" else _array_test(schema) if kind == "array" else _scalar_test(schema)
    )
    for keyword in rules & {*_VALUE_BOUNDS, *_LENGTH_BOUNDS}:
        test = _bounded(test, keyword, schema[keyword])
    return test


def _bounded(test: Test, keyword: str, bound: float) -> Test:
    compare = (_VALUE_BOUNDS | _LENGTH_BOUNDS)[keyword]
    if keyword in _VALUE_BOUNDS:
        return lambda value: test(value) and compare(value, bound)
    return lambda value: test(value) and compare(len(value), bound)


def _scalar_test(schema: Schema) -> Test:
    types = _SCALARS[schema["type"]]
    if "enum" not in schema:
        return lambda value: type(value) in types
    choices = {choice for choice in schema["enum"] if type(choice) in types}
    return lambda value: type(value) in types and value in choices


def _array_test(schema: Schema) -> Test:
    first = [plainly_fits(item) for item in schema.get("prefixItems", ())]
    rest = plainly_fits(schema.get("items", True))
    if not first:
        return lambda value: type(value) is list and all(map(rest, value))
    return lambda value: (
        type(value) is list and all(map(operator.call, first, value)) and all(map(rest, value[len(first) :]))
    )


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
