"""Refuses a malformed schema at load, since one bad tool would fail every request that offers it.

Checking against the metaschema takes milliseconds a command, so this checks the keywords' types alone.
"""

from typing import Any, Literal

import msgspec

from cellhost.errors import CellhostError
from cellhost.records.specs import Schema

_Type = Literal["string", "integer", "number", "boolean", "array", "object", "null"]


class _Keywords(msgspec.Struct, rename="camel"):
    type: _Type | list[_Type] = "object"
    description: str = ""
    format: str = ""
    pattern: str = ""
    enum: list[Any] = []
    required: list[str] = []
    properties: "dict[str, _Keywords | bool]" = {}
    additional_properties: "_Keywords | bool" = True
    items: "_Keywords | bool" = True
    prefix_items: "list[_Keywords | bool]" = []
    any_of: "list[_Keywords | bool]" = []
    one_of: "list[_Keywords | bool]" = []
    all_of: "list[_Keywords | bool]" = []
    minimum: float = 0
    maximum: float = 0
    min_length: int = 0
    max_length: int = 0
    min_items: int = 0
    max_items: int = 0


def check_sound(command: str, schema: Schema) -> None:
    try:
        msgspec.convert(schema, _Keywords)
    except msgspec.ValidationError as error:
        raise CellhostError(f"The schema of {command} is malformed: {error}.") from None
