"""A conversation in a form that belongs to no provider."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from cellhost.records.media import Media

Json = dict[str, Any]


class Part(Struct, frozen=True, omit_defaults=True):
    """A piece of a message: text, media, or the address of an image. With none of them, it is all in `extra`."""

    text: str | None = None
    media: Media | None = None
    url: str | None = None
    extra: Json = {}
    """What else a prompt's chat-completions part held, such as an image's `detail`."""


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str
    """The JSON text of an object."""


class Message(Struct, frozen=True, omit_defaults=True, dict=True):
    """A message is the same object in each request of a run, so a model may keep its encoded form in `vars()`."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str | tuple[Part, ...] | None = None
    """An assistant's is text or None. A tool's is text, or parts of which the first is its text."""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    """The call that a tool's message answers."""
    time: float | None = None
    """Seconds since the epoch. None if it isn't known."""
    origin: str = ""
    """The `Model.origin` of the model that wrote it."""
    native: Any = None
    """JSON data that only that model understands, such as signed reasoning. No other model is given it."""

    @property
    def parts(self) -> tuple[Part, ...]:
        return (Part(self.content),) if isinstance(self.content, str) else self.content or ()

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.parts if part.text)

    @property
    def media(self) -> list[Media]:
        return [part.media for part in self.content if part.media] if isinstance(self.content, tuple) else []


def without(fields: Mapping[str, Any], *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}
