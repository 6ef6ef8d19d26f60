"""What can go wrong, sorted by who must act, and the one shape of a failed result."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

ErrorType = Literal[
    "unknown_tool",
    "unknown_command",
    "ambiguous_command",
    "invalid_arguments",
    "exception",
    "denied",
    "timeout",
    "crashed",
    "too_large",
]
Result = dict[str, Any]


class CellhostError(Exception):
    """A fault that the user can fix. Its message says how, so it needs no traceback."""


class SettingsError(CellhostError):
    """settings.yaml can't be read or changed."""


class CallError(CellhostError):
    """A failed call. Raised by a command, a hook or a sandbox, it becomes the call's result."""

    def __init__(self, error_type: ErrorType, message: str, **details: Any) -> None:
        super().__init__(message)
        self.error_type = error_type
        self.details = details

    def __reduce__(self) -> tuple[Any, ...]:  # The default would call `__init__` with the message alone.
        return type(self).__new__, (type(self), *self.args), vars(self)

    @property
    def result(self) -> Result:
        shape = {"success": False, "error": str(self), "error_type": self.error_type}
        return shape | self.details | shape


def is_failure(result: Mapping[str, Any]) -> bool:
    """Whether a result has a true `error` or a false `success`."""
    return bool(result.get("error")) or not result.get("success", True)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the nearest choice; empty if none is near."""
    from difflib import get_close_matches

    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word[:100].lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def shorten(text: str, limit: int = 80) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
