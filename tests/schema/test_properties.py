"""Generated signatures, through the same code that a worker and the host run."""

import dataclasses
import datetime
import enum
import inspect
import json
import math
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from cellhost import CallError
from cellhost.records.specs import CommandSpec
from cellhost.schema.checking import Checker
from cellhost.schema.coercion import coerce
from cellhost.schema.commands import cellhost_build_schema
from cellhost.schema.shortcut import plainly_fits
from cellhost.worker.command import Command
from cellhost.worker.protocol import Request


class Tone(enum.Enum):
    WARM = "warm"


@dataclasses.dataclass
class Box:
    width: int
    tone: Tone = Tone.WARM


class Row(TypedDict):
    name: str


LEAVES = [int, float, str, bool, Path, Tone, Box, Row, Literal[1, 2], Literal["a"], list, dict]
LEAVES += [Annotated[int, msgspec.Meta(gt=-3, le=2)], Annotated[str, msgspec.Meta(min_length=2, max_length=4)]]
TYPES = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.one_of(
        inner.map(lambda item: list[item]),
        inner.map(lambda item: dict[str, item]),
        inner.map(lambda item: item | None),
        st.tuples(inner, st.sampled_from([int, str])).map(lambda pair: tuple[pair[0], pair[1]]),
        st.tuples(inner, st.sampled_from([int, bool])).map(lambda pair: pair[0] | pair[1]),
    ),
    max_leaves=3,
)
NO_DEFAULT = inspect.Parameter.empty
DEFAULTS = st.sampled_from(
    [NO_DEFAULT, NO_DEFAULT, None, 1, "x", math.inf, Path("p"), Tone.WARM, object(), "\udc80", datetime.date.min]
)
SIGNATURES = st.dictionaries(
    st.sampled_from(["a", "b", "title", "type", "items", "enum"]), st.tuples(TYPES | st.just(Any), DEFAULTS), max_size=4
)
SCALARS = (
    st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from([1.0, 1.5, "a", "1", "warm", "true", "", "[1]"])
)
JSON = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["width", "name", "tone"]), inner, max_size=2)
    ),
    max_leaves=4,
)


def build(parameters):
    signature = inspect.Signature(
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=default)
        for name, (kind, default) in parameters.items()
    )

    def method(**values):
        return signature.bind(**values).arguments

    method.__signature__ = signature
    command = Command("run", method)
    return command, cellhost_build_schema(command.spec)


def values_of(schema):
    """Values of the schema's own shape. Arbitrary JSON would rarely be accepted."""
    if "anyOf" in schema:
        return st.one_of([values_of(branch) for branch in schema["anyOf"]])
    if "enum" in schema:
        return st.sampled_from(schema["enum"])
    if "properties" in schema:
        fields = {name: values_of(item) for name, item in schema["properties"].items()}
        required = {name: fields.pop(name) for name in schema.get("required", ())}
        return st.fixed_dictionaries(required, optional=fields)
    if "prefixItems" in schema:
        return st.tuples(*map(values_of, schema["prefixItems"])).map(list)
    match schema.get("type"):
        case "array":
            return st.lists(values_of(schema["items"]), min_size=schema.get("minItems", 0), max_size=2)
        case "object":
            return st.dictionaries(st.just("key"), values_of(schema.get("additionalProperties", {})))
        case "integer" | "number":
            return st.integers(-2, 2) | st.just(2.0)
    return {"string": st.just("text"), "boolean": st.booleans(), "null": st.none()}.get(schema.get("type"), JSON)


@given(SIGNATURES)
def test_the_schema_is_valid_strict_json_and_required_means_no_default(parameters):
    command, schema = build(parameters)

    Draft202012Validator.check_schema(schema)
    assert json.loads(json.dumps(schema, allow_nan=False)) == msgspec.json.decode(msgspec.json.encode(schema))
    assert list(schema["properties"]) == list(parameters)
    assert schema["required"] == [name for name, (_, default) in parameters.items() if default is NO_DEFAULT]
    assert command.warnings == []


@given(SIGNATURES, st.data())
def test_whatever_the_schema_accepts_binds_to_the_method(parameters, data):
    command, schema = build(parameters)
    arguments = data.draw(values_of(schema))

    Draft202012Validator(schema).validate(arguments)
    bound = command(
        Request("Cell", "run", Checker(CommandSpec("run", schema=schema)).checked(dict(arguments)), None, None)
    )
    assert bound.keys() == arguments.keys()


@settings(max_examples=300)
@given(TYPES, JSON)
def test_the_shortcut_and_coercion_never_pass_what_jsonschema_refuses(kind, value):
    _, schema = build({"a": (kind, NO_DEFAULT)})
    validator, arguments = Draft202012Validator(schema), {"a": value}

    if plainly_fits(schema)(arguments):
        assert validator.is_valid(arguments)
        assert repr(coerce(arguments, schema)) == repr(arguments)
    try:
        assert validator.is_valid(Checker(CommandSpec("run", schema=schema)).checked(arguments))
    except CallError:
        assert not validator.is_valid(arguments)
