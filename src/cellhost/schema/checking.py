"""Checks arguments against one command's schema, and says what is wrong in words that a model can act on."""

from collections.abc import Container, Iterator
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import msgspec

from cellhost.errors import CallError, did_you_mean, shorten
from cellhost.records.specs import CommandSpec, Schema
from cellhost.schema.assertions import strict_validator, without_patterns
from cellhost.schema.coercion import coerce, types_of, without_blanks
from cellhost.schema.portable import json_type, portable
from cellhost.schema.shortcut import plainly_fits

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

_MAX_FAULTS = 5


class Checker:
    def __init__(self, command: CommandSpec, siblings: Container[str] = ()) -> None:
        self._command = command.name
        self._schema = without_patterns(portable(command.schema or {}))
        self._added = command.added
        self._siblings = siblings
        self._plainly_fits = plainly_fits(False if self._added else self._schema)

    def checked(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments, coerced if need be. Raises `invalid_arguments` if they still don't fit."""
        if self._plainly_fits(arguments):
            return arguments
        coerced = self.coerced(arguments)
        if not self.accepts(coerced):
            raise CallError("invalid_arguments", f"Invalid arguments for {self._command}: {self.faults(coerced)}")
        return coerced

    def without_blanks(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return without_blanks(arguments, self._schema, self._siblings)

    def coerced(self, arguments: dict[str, Any]) -> dict[str, Any]:
        coerced: dict[str, Any] = coerce(self.without_blanks(arguments), self._schema)
        return coerced

    def accepts(self, arguments: dict[str, Any]) -> bool:
        return self._plainly_fits(arguments) or all(validator.is_valid(arguments) for validator in self._validators)

    def faults(self, arguments: dict[str, Any]) -> str:
        errors = (error for validator in self._validators for error in validator.iter_errors(arguments))
        sentences = dict.fromkeys(sentence for error in islice(errors, _MAX_FAULTS * 4) for sentence in _explain(error))
        return " ".join(islice(sentences, _MAX_FAULTS))

    @cached_property
    def _validators(self) -> "list[Validator]":
        from jsonschema import Draft202012Validator
        from referencing import Registry

        plain = Draft202012Validator(self._schema, registry=Registry())
        return [plain, strict_validator(self._added)] if self._added else [plain]


def _explain(error: "ValidationError") -> Iterator[str]:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error.absolute_path)[1:]
    prefix = f"{path}." if path else ""
    schema: Any = error.schema
    value: Any = error.instance
    if error.validator == "required":
        for name in schema["required"]:
            if name not in value:
                yield f"`{prefix}{name}` is missing: expected {expected(schema.get('properties', {}).get(name, {}))}."
    elif error.validator == "additionalProperties":
        known = schema.get("properties", {})
        for name in islice((name for name in value if name not in known), _MAX_FAULTS):
            hint = did_you_mean(name, [other for other in known if other not in value])
            hint = hint or (f" It takes: {', '.join(known)}." if known else " It takes none.")
            yield f"`{prefix}{shorten(name)}` is not a parameter.{hint}"
    elif nearest := _nearest_branch(error):
        for inner in nearest:
            yield from _explain(inner)
    elif error.validator in ("type", "enum", "anyOf", "oneOf") and path:
        choices = [choice for choice in schema.get("enum", ()) if isinstance(choice, str)]
        hint = did_you_mean(value, choices) if isinstance(value, str) else ""
        yield f"`{path}`: expected {expected(schema)}, got {_show(value)}.{hint}"
    else:
        rule = f"{error.validator} is {_show(error.validator_value)}"
        yield (f"`{path}`: got {_show(value)}, but {rule}." if path else f"They fit no form that it takes: {rule}.")


def _nearest_branch(error: "ValidationError") -> list["ValidationError"]:
    """Of a union's branches that take this JSON type, the errors of the one with the fewest."""
    by_branch: dict[Any, list[ValidationError]] = {}
    branches: Any = error.validator_value
    for inner in error.context or ():
        index = inner.relative_schema_path[0] if inner.relative_schema_path else None
        if index is not None and json_type(error.instance) in types_of(branches[index]):
            by_branch.setdefault(index, []).append(inner)
    return min(by_branch.values(), key=len, default=[])


def expected(schema: Schema | bool) -> str:
    """A schema in a few words."""
    if not isinstance(schema, dict):
        return "any value"
    if "enum" in schema:
        return "one of " + shorten(", ".join(map(_show, schema["enum"])), 300)
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(dict.fromkeys(map(expected, branches)))
    kind = schema.get("type", "any value")
    if kind == "array" and schema.get("items"):
        return f"array of {expected(schema['items'])}"
    if isinstance(kind, str):
        return f"{kind} ({schema['format']})" if "format" in schema else kind
    return " or ".join(kind)


def _show(value: object) -> str:
    return shorten(msgspec.json.encode(value).decode())
