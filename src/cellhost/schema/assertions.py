"""Patterns and formats, which the host checks only where a plugin wrote them. A cell's are its worker's to check."""

import re
from collections.abc import Callable, Iterator
from datetime import datetime, time
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from cellhost.records.specs import Schema
from cellhost.schema.portable import map_subschemas

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_TIME = r"\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)"
_LABEL = "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_HOST = rf"(?=.{{1,253}}\Z){_LABEL}(\.{_LABEL})*"
_FORMATS: dict[str, tuple[str, Callable[[str], object]]] = {
    "date-time": (rf"\d{{4}}-\d\d-\d\dT{_TIME}", datetime.fromisoformat),
    "time": (_TIME, time.fromisoformat),
    "duration": (r"P(?!T?\Z)(\d+W|(\d+Y)?(\d+M)?(\d+D)?(T(?!\Z)(\d+H)?(\d+M)?(\d+S)?)?)", str),
    "email": (rf"[\w.!#$%&'*+/=?^`{{|}}~-]+@{_HOST}", str),
    "hostname": (_HOST, str),
    "uri": (r"[a-z][a-z0-9+.-]*:[\w.~:/?#\[\]@!$&'()*+,;=%-]*", str),
}
"""The common formats that jsonschema checks loosely, or only with more packages: each one's shape, and its parser."""


def without_patterns(schema: Schema) -> Schema:
    """A cell's regular expression could spin for ever, so only its worker may run one."""
    return without(schema, lambda keyword, text: keyword != "format")


def without(schema: Schema, is_dropped: Callable[[str, str], bool]) -> Schema:
    """The schema less the patterns and formats for which `is_dropped(keyword, text)`. It refuses nothing new."""
    kept = map_subschemas(schema, lambda inner: without(inner, is_dropped))
    dropped = {keyword for keyword in kept.keys() & {"pattern", "format"} if is_dropped(keyword, kept[keyword])}
    if any(is_dropped("pattern", text) for text in kept.get("patternProperties", ())):
        dropped |= {"patternProperties", "additionalProperties", "unevaluatedProperties"}
    # A looser test would make these stricter.
    loosened = {keyword for keyword in ("not", "if", "contains", "oneOf") if kept.get(keyword) != schema.get(keyword)}
    dropped |= loosened & {"not", "oneOf"}
    dropped |= {"if", "then", "else"} if "if" in loosened else set()
    dropped |= {"maxContains"} if "contains" in loosened else set()
    if "oneOf" in loosened:
        kept.setdefault("anyOf", kept["oneOf"])
    return {keyword: value for keyword, value in kept.items() if keyword not in dropped}


def strict_validator(schema: Schema) -> "Validator":
    """One that checks patterns and formats too."""
    from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
    from referencing import Registry

    def check_pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and not (linear_matcher(pattern) or re.compile(pattern).search)(value):
            yield ValidationError("It doesn't match.")

    formats = FormatChecker()
    for name, (shape, parse) in _FORMATS.items():
        formats.checks(name, ValueError)(_format_test(shape, parse))
    extend: Any = validators.extend
    validator: Validator = extend(Draft202012Validator, {"pattern": check_pattern})(
        schema, registry=Registry(), format_checker=formats
    )
    return validator


@lru_cache(1024)
def linear_matcher(pattern: str) -> Callable[[str], bool] | None:
    """A test that no value can make slow, and whose `$` passes no final line break. None for a look-around."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    except SchemaError:
        return None


def _format_test(shape: str, parse: Callable[[str], object]) -> Callable[[object], bool]:
    def test(value: object) -> bool:
        if not isinstance(value, str):
            return True
        return bool(re.fullmatch(shape, value, re.ASCII | re.IGNORECASE)) and parse(value.upper()) is not None

    return test
