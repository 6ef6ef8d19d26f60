"""A parameter's annotation as a JSON Schema and a converter from JSON to the real value.

msgspec does the work, since it is light enough to live in every worker. pydantic takes over for its own
models and constraints, and for what msgspec can't express.
"""

import inspect
import json
import sys
import types
import typing
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, is_dataclass
from datetime import datetime
from decimal import Decimal
from enum import Enum, EnumType
from pathlib import PurePath
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

import msgspec

from cellhost.records.specs import Schema

_SCALARS = {str: "string", int: "integer", bool: "boolean", type(None): "null"}
_PYDANTIC_MODULES = ("pydantic", "annotated_types")


class Codec(NamedTuple):
    """`convert` raises `ValueError` for a value that doesn't fit, and is None where JSON is the value."""

    schema: Schema
    convert: Callable[[Any], Any] | None = None


def resolve(annotation: Any, function: Callable[..., Any]) -> Any:
    """Evaluate an annotation held as text, alone, so that one bad name spoils no other parameter."""
    if isinstance(annotation, type) and get_origin(annotation) is None:
        return annotation
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    inner = inspect.unwrap(getattr(function, "func", function))
    owner = type(getattr(function, "__self__", None))
    class_scope = {name: item for base in reversed(owner.__mro__) for name, item in vars(base).items()}
    class_scope = {name: item for name, item in class_scope.items() if isinstance(item, type)}
    return typing.get_type_hints(holder, getattr(inner, "__globals__", {}), class_scope, True)["value"]


def codec_for(annotation: Any) -> Codec:
    if annotation is Any or annotation is object:
        return Codec({})
    if isinstance(annotation, type) and annotation in _SCALARS:
        return Codec({"type": _SCALARS[annotation]})
    if annotation is float:
        return Codec({"type": "number"}, _to_float)
    if annotation is datetime:  # msgspec wants the seconds, which ISO 8601 and models leave out.
        return Codec({"type": "string", "format": "date-time"}, lambda value: datetime.fromisoformat(str(value)))
    if annotation is Decimal:
        return Codec({"anyOf": [{"type": "string"}, {"type": "number"}]}, _msgspec_codec(Decimal).convert)
    if get_origin(annotation) in (Iterable, Iterator):
        return codec_for(types.GenericAlias(list, get_args(annotation) or Any))
    if get_origin(annotation) in (Union, types.UnionType):
        return _union([codec_for(branch) for branch in get_args(annotation)])
    if _is_pydantic(annotation, []):
        codec = _pydantic_codec(annotation)
    else:
        try:
            codec = _msgspec_codec(annotation)
        except TypeError:
            codec = _pydantic_codec(annotation)
    members: list[Enum] = list(annotation) if isinstance(annotation, EnumType) else []
    if not all(isinstance(member.value, str) for member in members):
        codec.schema["description"] = ", ".join(f"{member.value!r} = {member.name}" for member in members) + "."
    if get_origin(annotation) is Annotated:
        for note in get_args(annotation)[1:]:
            if isinstance(note, str):
                codec.schema["description"] = note
    return codec


def json_default(default: Any) -> Schema:
    """The `default` keyword for a value, or nothing if strict JSON can't hold it."""
    try:
        text = json.dumps(msgspec.to_builtins(default, str_keys=True, enc_hook=_path_as_text), allow_nan=False)
        return {} if default is None else {"default": msgspec.json.decode(text)}
    except (TypeError, ValueError, RecursionError, msgspec.DecodeError):
        return {}


def _union(branches: list[Codec]) -> Codec:
    """msgspec allows one object type and one text type in a union. Trying each branch allows any mix."""
    definitions: Schema = {}
    for branch in branches:
        definitions |= branch.schema.pop("$defs", {})
    schema = {"anyOf": [branch.schema for branch in branches]} | ({"$defs": definitions} if definitions else {})
    plain = {branch.schema.get("type") for branch in branches if not branch.convert}
    if None in plain or not any(branch.convert for branch in branches):
        return Codec(schema)

    def unknown_fields(branch: Codec, value: Any) -> int:
        name = branch.schema.get("$ref", "").rpartition("/")[2]
        known = definitions.get(name, branch.schema).get("properties")
        return len(value.keys() - known.keys()) if known and isinstance(value, dict) else 0

    def convert(value: Any) -> Any:
        if _SCALARS.get(type(value), "") in plain:
            return value
        errors = []
        # Converters skip unknown fields, so the branch that knows the most of them goes first.
        for branch in sorted(branches, key=lambda branch: unknown_fields(branch, value)):
            try:
                if branch.convert:
                    return branch.convert(value)
            except ValueError as error:
                errors.append(str(error))
        if value == "" and "null" in plain:  # A model's way to say "not given".
            return None
        raise ValueError("; ".join(errors))

    return Codec(schema, convert)


def _to_float(value: Any) -> float:
    if type(value) not in (int, float) or abs(value) > sys.float_info.max:
        raise ValueError("Expected a number")
    return float(value)


def _msgspec_codec(annotation: Any) -> Codec:
    original = msgspec.json.schema(annotation, schema_hook=_path_schema)

    def convert(value: Any) -> Any:
        try:
            converted = msgspec.convert(value, annotation, str_keys=True, dec_hook=_to_path)
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from None
        if "$defs" in original:
            _own_defaults(converted)
        return converted

    return Codec(dict(original), convert)


def _own_defaults(value: Any) -> None:
    """msgspec leaves a dataclass's defaults on its class, where `vars` and msgspec's own encoder miss them."""
    if is_dataclass(value):
        for name in (field.name for field in fields(value) if hasattr(value, field.name)):
            object.__setattr__(value, name, getattr(value, name))
            _own_defaults(getattr(value, name))
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            _own_defaults(item)


def _to_path(path_class: type, text: Any) -> Any:
    if text == "":
        raise ValueError("Expected a path. Write . for the workspace")
    return path_class(text)


def _path_schema(custom: type) -> Schema:
    if isinstance(custom, type) and issubclass(custom, PurePath):
        return {"type": "string"}
    raise NotImplementedError


def _path_as_text(value: object) -> str:
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError


def _pydantic_codec(annotation: Any) -> Codec:
    from pydantic import TypeAdapter, ValidationError

    adapter: TypeAdapter[Any] = TypeAdapter(annotation)

    def convert(value: Any) -> Any:
        try:
            return adapter.validate_json(msgspec.json.encode(value))
        except ValidationError as error:
            faults = [".".join(map(str, item["loc"])) + ": " + item["msg"] for item in error.errors()[:3]]
            raise ValueError("; ".join(fault.removeprefix(": ") for fault in faults)) from None

    return Codec(adapter.json_schema(), convert)


def _is_pydantic(item: Any, seen: list[Any]) -> bool:
    """Whether anything in an annotation is pydantic's, which msgspec would refuse or silently ignore."""
    if any(item is other for other in seen) or not any(module in sys.modules for module in _PYDANTIC_MODULES):
        return False
    seen.append(item)
    classes = item.__mro__ if isinstance(item, type) else type(item).__mro__
    if any(base.__module__.startswith(_PYDANTIC_MODULES) for base in classes):
        return True
    parts = list(get_args(item))
    if isinstance(item, type) and (is_dataclass(item) or hasattr(item, "__total__") or hasattr(item, "_fields")):
        parts += typing.get_type_hints(item, include_extras=True).values()
    return any(_is_pydantic(part, seen) for part in parts)
