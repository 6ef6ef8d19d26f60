"""What a run reports as it goes, and what it ends with. As JSON, each event has its tag in `type`."""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from cellhost.errors import Result
from cellhost.records.models import Usage

StopReason = Literal["done", "max_steps", "max_total_tokens", "cancelled", "length", "content_filter", "broken_calls"]


class TextDelta(Struct, frozen=True, tag="text"):
    """The next piece of what the model says."""

    text: str


class CallStarted(Struct, frozen=True, tag="call_started"):
    id: str
    tool: str
    arguments: dict[str, Any]


class CallProgress(Struct, frozen=True, tag="call_progress"):
    """What a cell passed to `report_progress`."""

    id: str
    tool: str
    message: str
    done: float | None
    total: float | None


class CallFinished(Struct, frozen=True, tag="call_finished"):
    """A call and its whole result, even if the model got only part of it."""

    id: str
    tool: str
    arguments: dict[str, Any]
    result: Result
    seconds: float


class ToolsChanged(Struct, frozen=True, tag="tools_changed"):
    """How the tools that the model may use have changed since the last request."""

    version: int
    added: tuple[str, ...]
    updated: tuple[str, ...]
    removed: tuple[str, ...]


class RunResult(Struct, frozen=True, kw_only=True, tag="run_result"):
    """The outcome of a run, and the last event of a stream."""

    text: str
    """What the model said in its last reply."""
    stop_reason: StopReason
    steps: int
    """How many replies the model gave."""
    usage: Usage
    calls: tuple[CallFinished, ...]
    """In the order in which the model asked for them."""
    session_id: str | None


Event = TextDelta | CallStarted | CallProgress | CallFinished | ToolsChanged | RunResult
Emit = Callable[[Event], object]
