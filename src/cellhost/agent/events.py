"""What a run reports as it goes, and what it ends with. As JSON, each event has its tag in `type`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, Self

from msgspec import Struct
from msgspec.structs import asdict

from cellhost.errors import Result
from cellhost.models.chat_format import to_chat, with_attachments
from cellhost.models.messages import Message
from cellhost.records.models import Usage

StopReason = Literal[
    "done", "max_steps", "max_total_tokens", "cancelled", "length", "content_filter", "broken_calls", "invalid_output"
]


class TextDelta(Struct, frozen=True, tag="text"):
    """The next piece of what the model says."""

    text: str


class ReasoningDelta(Struct, frozen=True, tag="reasoning"):
    """The next piece of the model's reasoning, or of the provider's summary of it."""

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


class HistorySummarized(Struct, frozen=True, tag="history_summarized"):
    """From here on, the model gets this summary in place of that many more of the oldest messages."""

    messages: int
    summary: str
    by_model: bool
    """If false, the model gave no summary, and this is excerpts."""


class Notice(Struct, frozen=True, tag="notice"):
    """Something that the user should know and the run can go on from, such as an image that the model can't see."""

    text: str


class RunResult(Struct, frozen=True, kw_only=True, tag="run_result", dict=True):
    """The outcome of a run, and the last event of a stream. Its JSON has neither `output` nor `messages`."""

    text: str
    """What the model said in its last reply."""
    stop_reason: StopReason
    steps: int
    """How many replies the model gave."""
    usage: Usage
    calls: tuple[CallFinished, ...]
    """In the order in which the model asked for them."""
    session_id: str | None
    notices: tuple[str, ...] = ()

    @property
    def output(self) -> Any:
        """The typed answer, if the run asked for one and its stop reason is `done`."""
        return vars(self).get("_output")

    @cached_property
    def messages(self) -> list[dict[str, Any]]:
        """The whole conversation with this run, as chat-completions messages."""
        return [*map(to_chat, with_attachments(vars(self).get("_read_messages", list)()))]

    def with_details(self, output: Any, read_messages: Callable[[], list[Message]]) -> Self:
        vars(self).update(_output=output, _read_messages=read_messages)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_result, (asdict(self), self.output, self.messages)

    def __copy__(self) -> "RunResult":
        return _restore_result(asdict(self), self.output, self.messages)


def _restore_result(fields: dict[str, Any], output: Any, messages: list[dict[str, Any]]) -> RunResult:
    result = RunResult(**fields)
    vars(result).update(_output=output, messages=messages)
    return result


Event = (
    TextDelta
    | ReasoningDelta
    | CallStarted
    | CallProgress
    | CallFinished
    | ToolsChanged
    | HistorySummarized
    | Notice
    | RunResult
)
Emit = Callable[[Event], object]
