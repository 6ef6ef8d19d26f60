"""The lines that a script is made of. They are written in chat-completions terms, and serve both wires."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Json = dict[str, Any]
_PIECE = 8
"""How many characters a streamed chunk carries."""


def tool_call(name: str, arguments: Mapping[str, Any] | str | None = None, /, **named: Any) -> Json:
    """One call, for a script. Text is sent as it is, even if it isn't JSON."""
    text = arguments if isinstance(arguments, str) else json.dumps({**(arguments or {}), **named})
    return {"type": "function", "function": {"name": name, "arguments": text}}


@dataclass(frozen=True)
class Reply:
    """An assistant message. Chat Completions sends it as it is, and Responses as output items."""

    message: Json
    finish_reason: str | None = None
    usage: Json | None = field(
        default_factory=lambda: {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    )
    reasoning: str | None = None
    """What the model thinks first. Empty text stands for reasoning that the provider doesn't show."""


@dataclass(frozen=True)
class Chunks:
    """A stream of exactly these chunks or events. A generator can pace them, or raise ConnectionError to break off."""

    chunks: Iterable[Json]


@dataclass(frozen=True)
class Refusal:
    """An HTTP error."""

    status: int
    message: str = "Refused."
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


Line: TypeAlias = "str | Json | list[Json] | Reply | Chunks | Refusal | Callable[[Json], Line]"


def pieces(value: Any) -> list[Any]:
    """Text as a stream carries it. Any other value comes in one piece."""
    if not (value and isinstance(value, str)):
        return [value]
    return [value[start : start + _PIECE] for start in range(0, len(value), _PIECE)]
