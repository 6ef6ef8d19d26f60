"""Checks JSON against the TypedDicts in which an SDK describes its requests.

pydantic can validate against them too, but it takes seconds to build, checks `Iterable` only when it is iterated,
and answers a wrong item with one error for each of forty union members.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin, get_type_hints

_TAGS = ("type", "role")


def type_problems(value: Any, annotation: Any, extra_fields: bool = False) -> list[str]:
    """With `extra_fields`, unknown fields pass, and so does null for a field that may be left out."""
    return list(_check(value, annotation, "", extra_fields))


def _check(value: Any, annotation: Any, path: str, extra_fields: bool) -> Iterator[str]:
    attempts = []
    for member in _members(annotation):
        if _has_shape(value, member):
            if not (found := list(_check_inside(value, member, path, extra_fields))):
                return
            attempts.append(found)
    if attempts:
        yield from min(attempts, key=len)
    else:
        shown = {tag: value[tag] for tag in _TAGS if tag in value} or value if isinstance(value, dict) else value
        yield f"Invalid value for '{path}': {shown!r:.80}."


def _check_inside(value: Any, member: Any, path: str, extra_fields: bool) -> Iterator[str]:
    if _is_typed_dict(member):
        fields, required = _fields(member)
        prefix = f"{path}." if path else ""
        yield from (f"Missing required parameter: '{prefix}{key}'." for key in required if key not in value)
        for key, item in value.items():
            if key not in fields:
                if not extra_fields:
                    yield f"Unknown parameter: '{prefix}{key}'."
            elif item is not None or key in required or not extra_fields:
                yield from _check(item, fields[key], prefix + key, extra_fields)
    elif isinstance(value, list | dict) and (arguments := get_args(member)) and arguments[-1] not in (object, Any):
        for key, item in enumerate(value) if isinstance(value, list) else value.items():
            yield from _check(item, arguments[-1], f"{path}[{key}]", extra_fields)


def _has_shape(value: Any, member: Any) -> bool:
    """Whether the value is meant as this member of a union, whatever may be wrong inside it."""
    if _is_typed_dict(member):
        tags = _tags(member)
        return (
            isinstance(value, dict)
            and all(value[tag] in allowed if tag in value else not required for tag, allowed, required in tags)
            and (not tags or any(tag in value for tag, _, _ in tags) or value.keys().isdisjoint(_TAGS))
        )
    if (origin := get_origin(member)) is Literal:
        return value in get_args(member)
    if origin:
        return isinstance(value, dict if issubclass(origin, Mapping) else list)
    if member in (int, float):
        return isinstance(value, int | member) and not isinstance(value, bool)
    return member is Any or isinstance(value, member)


def _is_typed_dict(member: Any) -> bool:
    # typing.is_typeddict doesn't know those of typing_extensions.
    return isinstance(member, type) and hasattr(member, "__required_keys__")


@cache
def _members(annotation: Any) -> tuple[Any, ...]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Required, NotRequired, Annotated):
        return _members(arguments[0])
    if origin in (Union, UnionType):
        return tuple(member for argument in arguments for member in _members(argument))
    return (NoneType if annotation is None else annotation,)


@cache
def _fields(typed_dict: type) -> tuple[dict[str, Any], list[str]]:
    # `__required_keys__` is wrong where annotations are postponed, as they are in the SDKs.
    fields = get_type_hints(typed_dict, include_extras=True)
    return fields, [key for key, annotation in fields.items() if get_origin(annotation) is Required]


@cache
def _tags(typed_dict: type) -> list[tuple[str, list[Any], bool]]:
    """The fields that tell a union's members apart, each with its values and whether it is required."""
    fields, required = _fields(typed_dict)
    tags = []
    for tag in _TAGS:
        members = _members(fields.get(tag, Any))
        if all(member is NoneType or get_origin(member) is Literal for member in members):
            tags.append((tag, [value for member in members for value in get_args(member) or [None]], tag in required))
    return tags
