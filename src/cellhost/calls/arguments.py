"""A call's arguments, from a dict or from the text that a model wrote, as plain JSON data."""

from collections.abc import Mapping
from typing import Any

import msgspec

from cellhost.errors import CallError, shorten
from cellhost.records import sizes, values
from cellhost.records.policies import Limits

Arguments = Mapping[str, Any] | str | bytes | None

_WHAT = "The arguments"
_decode = msgspec.json.Decoder().decode


def read_arguments(given: Arguments, limits: Limits) -> dict[str, Any]:
    """A fresh dict, which the caller may change."""
    try:
        if isinstance(given, str):
            text = given.encode(errors="replace")
        else:
            text = given if isinstance(given, bytes) else values.to_json(given)
        sizes.check_size(_WHAT, len(text), limits.arguments_mb, "arguments_mb")
        arguments = _decode(text) if text and not text.isspace() else None
        if isinstance(arguments, str):  # Some servers encode the text twice.
            arguments = _decode(arguments) if arguments.strip() else None
    except RecursionError:
        raise sizes.too_deep(_WHAT, limits.nesting) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        reason = str(error).removeprefix("JSON is malformed: ")
        raise CallError("invalid_arguments", f"{_WHAT} aren't valid JSON ({reason}). Send one whole object.") from None
    if arguments is None:
        return {}
    if not isinstance(arguments, dict):
        shown = shorten(text[:200].decode(errors="replace"))
        raise CallError("invalid_arguments", f"{_WHAT} must be a JSON object with named values, not {shown}.")
    sizes.check_nesting(_WHAT, arguments, text, limits.nesting)
    return arguments
