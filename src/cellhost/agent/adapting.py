"""Makes a conversation fit for one model, whichever models wrote it. The stored messages never change."""

import base64
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from cellhost.agent.results import save
from cellhost.agent.tokens import byte_count, pixel_size
from cellhost.errors import shorten
from cellhost.models.base import Model
from cellhost.models.messages import Message, Part
from cellhost.records.media import Media, suffix_of
from cellhost.system.files import digest
from cellhost.toolkit.paths import safe_filename
from cellhost.toolkit.saved_files import SavedFiles

SAVED_MEDIA_PREFIX = "media-"

_USUAL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_STRICTEST_ID = re.compile(r"[A-Za-z0-9]{9}")  # Mistral's.


class Omissions(NamedTuple):
    """What a server has refused, each as the `id` of the messages that it is left out of."""

    native: frozenset[int] = frozenset()
    media: frozenset[int] = frozenset()


class Adapter:
    """It lasts for one run. `tell` is given a sentence for the user about media that the model doesn't get."""

    def __init__(self, model: Model, shows_media: bool, files: SavedFiles, tell: Callable[[str], object]) -> None:
        self.omissions = Omissions()
        self._model = model
        self._shows_media = shows_media
        self._files = files
        self._tell = tell
        self._native_refusals = self._media_refusals = 0
        self._adapted: dict[tuple[int, bool, bool], tuple[Message, Message]] = {}
        """Each is kept with its original, whose `id` can then not be reused."""

    def adapt(self, messages: Sequence[Message], omissions: Omissions) -> list[Message]:
        native, media = omissions
        # Twice shows that the fault is in no one message: the server refuses its own fields, or the model can't see.
        never_native, never_media = self._native_refusals > 1, self._media_refusals > 1
        adapted = []
        for message in messages:
            key = (number := id(message), never_native or number in native, never_media or number in media)
            if key not in self._adapted:
                self._adapted[key] = (message, self._adapt(message, *key[1:]))
            adapted.append(self._adapted[key][1])
        return adapted

    def alternatives(self, messages: Sequence[Message], media_first: bool) -> Iterator[Omissions]:
        """Ways to leave out more, for a server that refused these messages. The least loss comes first."""
        native, media = self.omissions
        sent = self.adapt(messages, self.omissions)
        is_particular = any(item.native or (item.calls and item.origin != self._model.origin) for item in sent)
        plain = [native.union(map(id, messages))] * (is_particular and self._native_refusals < 2)
        holders = self._media_holders(messages)
        fewer = [media.union(some) for some in (holders[:-1], holders) if some]
        for_native, for_media = [Omissions(ids, media) for ids in plain], [Omissions(native, ids) for ids in fewer]
        yield from for_media + for_native if media_first else for_native + for_media
        yield from (Omissions(ids, fewer[-1]) for ids in plain if fewer)

    def keep(self, omissions: Omissions, reason: str) -> None:
        """The server took the messages with these, so later requests have them too."""
        self._native_refusals += omissions.native != self.omissions.native
        if omissions.media != self.omissions.media:
            if not self._media_refusals:
                self._tell(f"The model got notes in place of media, since the server refused it: {reason}")
            self._media_refusals += 1
        self.omissions = omissions

    def omit_older_media(self, messages: Sequence[Message], reason: str) -> bool:
        """For a request that is too large. Says whether there was any to leave out."""
        if holders := self._media_holders(messages):
            older = holders[: (len(holders) + 1) // 2]
            self.omissions = self.omissions._replace(media=self.omissions.media.union(older))
            self._tell(f"The model got notes in place of some media, since the request was too large: {reason}")
        return bool(holders)

    def _media_holders(self, messages: Sequence[Message]) -> list[int]:
        sent = self.adapt(messages, self.omissions)
        return [id(message) for message, shown in zip(messages, sent, strict=True) if _has_media(shown)]

    def _adapt(self, message: Message, is_plain: bool, hides_media: bool) -> Message:
        if message.content is not None or not message.calls:
            message = _without_blank_text(message)
        if isinstance(message.content, tuple):
            parts = tuple(self._part(part, hides_media) for part in message.content)
            message = replace(message, content=parts)
            if message.role == "tool" and not _has_media(message):
                message = replace(message, content=message.text)
        if message.origin == self._model.origin and not is_plain:
            return message
        form = _STRICTEST_ID if is_plain else _USUAL_ID
        calls = tuple(replace(call, id=_call_id(call.id, form)) for call in message.calls)
        return replace(message, calls=calls, call_id=message.call_id and _call_id(message.call_id, form), native=None)

    def _part(self, part: Part, is_refused: bool) -> Part:
        if part.text is not None:
            return Part(part.text) if is_refused else part
        media = part.media
        reason = "it was refused" if is_refused else None if self._shows_media else "`model.media` is off"
        if media is None:
            return Part(f"[{part.url or 'An attachment'} can't be shown to you, since {reason}.]") if reason else part
        if not (reason or (fault := self._fault(media))):
            return part
        data, name = base64.b64decode(media.data), shorten(media.name or media.mime_type, 100)
        ending = f"-{safe_filename(media.name[-60:])}" if media.name else suffix_of(media.mime_type)
        whereabouts = save(self._files, SAVED_MEDIA_PREFIX + digest(data)[:12] + ending, data)
        if not reason:
            self._tell(f"{self._model.name} wasn't shown {name}, since {fault}. It {whereabouts}")
        return Part(f"[{name}, {len(data):,} bytes, can't be shown to you, since {reason or fault}. It {whereabouts}]")

    def _fault(self, media: Media) -> str | None:
        limits = self._model.media_limits
        if media.mime_type not in limits.types:
            return "the model takes no file of that type"
        max_bytes = limits.max_image_bytes if media.mime_type.startswith("image/") else limits.max_bytes
        if byte_count(media) > max_bytes:
            return f"it is over the model's limit of {max_bytes / 1e6:g} MB"
        if (size := pixel_size(media)) and max(size) > limits.max_pixels_a_side:
            return f"at {size[0]} x {size[1]} it is over the model's limit of {limits.max_pixels_a_side} pixels a side"
        return None


def _without_blank_text(message: Message) -> Message:
    """Several providers refuse it."""
    if message.text.strip() or _has_media(message):
        return message
    if message.calls:
        return replace(message, content=None)
    return replace(message, content="(no reply)" if message.role == "assistant" else "(empty)", native=None)


def _has_media(message: Message) -> bool:
    return isinstance(message.content, tuple) and any(part.text is None for part in message.content)


def _call_id(given: str, form: re.Pattern[str]) -> str:
    return given if form.fullmatch(given) else digest(given.encode(errors="replace"))[:9]
