"""What a model plugin implements, and what the agent loop hands to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from cellhost.errors import CellhostError
from cellhost.models.messages import Json, Message, ToolCall
from cellhost.records.models import Usage

if TYPE_CHECKING:
    from cellhost.models.waiting import Waiter

Ending = Literal["done", "length", "content_filter", "failed"]


class ModelError(CellhostError):
    """The model gave no usable reply. `status` and `code` are the server's, if it sent them.

    `cause` names the class of the client's own error, which isn't chained because it may quote the key.
    `usage` is what the run had spent until then.
    """

    def __init__(
        self, message: str, status: int | None = None, code: str | None = None, cause: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.cause = cause
        self.usage = Usage()


class MediaLimits(Struct, frozen=True):
    """The media that a model takes. The loop saves any other, and gives the model a note with its path."""

    types: frozenset[str] = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"})
    max_bytes: int = 20_000_000
    max_image_bytes: int = 20_000_000
    max_pixels_a_side: int = 16_000


class ModelRequest(Struct, frozen=True):
    system: str
    """The system prompt, which may be empty."""
    messages: Sequence[Message]
    """They hold no media past the model's limits, and no `native` data of another model."""
    tools: Sequence[Json]
    """Chat-completions tool definitions. It is the same object for as long as the tools are the same."""
    stream: bool
    """Whether somebody is waiting for the reply piece by piece."""


class ModelResponse:
    """A model fills this in as its reply comes, so that a cancelled run keeps what was said."""

    def __init__(self, on_text: Callable[[str], object], on_reasoning: Callable[[str], object]) -> None:
        self.calls: list[ToolCall] = []
        """As the model wrote them. The loop repairs ids, names and arguments, and keeps their number and order."""
        self.native: Any = None
        """Becomes the message's `native`."""
        self.ending: Ending = "done"
        """With `failed`, the loop asks again."""
        self.finish_reason: str | None = None
        """The ending in the provider's own word."""
        self.usage: Usage | None = None
        self.id: str | None = None
        self.model: str | None = None
        self._on_text = on_text
        self._on_reasoning = on_reasoning
        self._pieces: list[str] = []
        self._half = ""
        """The first half of a surrogate pair, whose second may be in the next piece."""

    @property
    def text(self) -> str:
        """What the model has said so far."""
        return "".join(self._pieces) + "?" * len(self._half)

    def add_text(self, text: str) -> None:
        if self._half:
            text, self._half = join_surrogates(self._half + text), ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        if text:
            self._pieces.append(text := text.encode(errors="replace").decode())
            self._on_text(text)

    def add_reasoning(self, text: str) -> None:
        if text:
            self._on_reasoning(text.encode(errors="replace").decode())


def join_surrogates(text: str) -> str:
    """Make one character of each surrogate pair that two pieces of a stream shared."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


class Model(ABC):
    """One model behind one API. Any number of runs may use it at once, each from its own thread.

    Args:
        api: The word for it in `model.api`.
        address: Where it is served, without any part that could hold a secret.
    """

    media_limits = MediaLimits()
    client: Any = None
    """What it sends through, if another model of the same API can be opened on that."""

    def __init__(self, name: str, api: str, address: str) -> None:
        self.name = name
        self.api = api
        self.address = address
        self.origin = f"{api} {address} {name}"

    @abstractmethod
    def send(self, request: ModelRequest, response: ModelResponse, waiter: "Waiter") -> None:
        """Make one request and fill in `response`, or raise `ModelError` with one line that says what to set.

        Block only in `waiter.run` or `waiter.run_async`, so that the run can be cancelled. The loop recognises a
        request that was too long by the error's status, its code, or the server's words in its message.
        """
