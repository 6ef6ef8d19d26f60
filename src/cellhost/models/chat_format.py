"""Chat-completions messages, to and from the neutral form. Programs give and take history in this format."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from cellhost.models.messages import Json, Message, Part, ToolCall, without
from cellhost.records.media import Media, media_of

CHAT = "chat"
"""The API's word, with which the `origin` of its messages begins."""

_DATA_URL = re.compile(r"data:([^;,]+);base64,")
_AUDIO_TYPES = {"wav": "audio/wav", "mp3": "audio/mpeg"}
_AUDIO_FORMATS = {mime_type: word for word, mime_type in _AUDIO_TYPES.items()}


def from_chat(message: Mapping[str, Any], origin: str = "") -> Message:
    """The fields that the neutral form lacks become `native`, so that `to_chat` gives the same message back."""
    role, given = message["role"], message.get("content")
    content: str | tuple[Part, ...] | None = given
    native = without(message, "role", "content", "tool_calls", "tool_call_id")
    if role == "developer":
        role, native["role"] = "system", role
    if role == "assistant":
        content = text_in(message) or (None if given is None else "")
        native |= {} if given is None or content == given else {"content": given}
    elif not isinstance(given, str):
        content = tuple(map(part_from_chat, given or ()))
    entries = message.get("tool_calls") or ()
    if any(extras := [_call_extras(entry) for entry in entries]):
        native["tool_calls"] = extras
    calls = tuple(map(_call_from_chat, entries))
    return Message(role, content, calls, message.get("tool_call_id", ""), origin=origin, native=native or None)


def to_chat(message: Message) -> Json:
    """A tool's message loses its media here, so pass a conversation through `with_attachments` first."""
    content: Any = message.content
    if isinstance(content, tuple):
        content = message.text if message.role == "tool" else [*map(part_to_chat, content)]
    native = message.native if message.native and message.origin.partition(" ")[0] == CHAT else {}
    fields = {"tool_call_id": message.call_id} if message.role == "tool" else {}
    chat = {"role": message.role, **fields, "content": content, **native}
    if message.calls:
        extras = native.get("tool_calls") or [{}] * len(message.calls)
        chat["tool_calls"] = [
            _merged({"id": call.id, "type": "function", "function": _function(call)}, extra)
            for call, extra in zip(message.calls, extras, strict=True)
        ]
    return chat


def with_attachments(messages: Iterable[Message]) -> Iterator[Message]:
    """This API takes media only from the user, so a user's message with the results' media follows the results."""
    attached: list[Part] = []
    for message in messages:
        if attached and message.role != "tool":
            yield Message("user", tuple(attached))
            attached = []
        yield message
        if message.role == "tool" and (media := message.media):
            attached += [Part(f"The attachments of the result of call {message.call_id}:")]
            attached += [Part(media=medium) for medium in media]
    if attached:
        yield Message("user", tuple(attached))


def text_in(message: Mapping[str, Any]) -> str:
    """What an assistant's message, or a piece of one, says."""
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, list):
        return "".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return str(content)


def part_from_chat(part: Mapping[str, Any]) -> Part:
    """It takes MCP's content blocks too."""
    match part:
        case {"type": "text", "text": str(text)}:
            return Part(text, extra=without(part, "type", "text"))
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            media = _from_data_url(url)
            media = media if media and media.mime_type.startswith("image/") else None
            return Part(media=media, url=None if media else url, extra=_extra(part, "url"))
        case {"type": "file", "file": {"file_data": str(url)} as file} if media := _from_data_url(url):
            named = Media(media.mime_type, media.data, str(file.get("filename") or ""))
            return Part(media=named, extra=_extra(part, "file_data", "filename"))
        case {"type": "input_audio", "input_audio": {"data": str(data), "format": "wav" | "mp3" as word}} if is_base64(
            data
        ):
            return Part(media=Media(_AUDIO_TYPES[word], data), extra=_extra(part, "data", "format"))
    media = media_of(dict(part))
    return Part(media=media) if media and is_base64(media.data) else Part(extra=dict(part))


def part_to_chat(part: Part) -> Json:
    media = part.media
    chat: Json = {}
    if part.text is not None:
        chat = {"type": "text", "text": part.text}
    elif url := part.url or (media and media.mime_type.startswith("image/") and media.url):
        chat = {"type": "image_url", "image_url": {"url": url}}
    elif media and media.mime_type in _AUDIO_FORMATS:
        chat = {"type": "input_audio", "input_audio": {"data": media.data, "format": _AUDIO_FORMATS[media.mime_type]}}
    elif media:
        chat = {"type": "file", "file": {"filename": media.name or "file.pdf", "file_data": media.url}}
    return _merged(chat, part.extra)


def is_base64(text: str) -> bool:
    try:
        return bool(base64.b64decode(text, validate=True))
    except ValueError:
        return False


def _from_data_url(url: str) -> Media | None:
    start = _DATA_URL.match(url)
    return Media(start[1], data) if start and is_base64(data := url[start.end() :]) else None


def _call_from_chat(entry: Json) -> ToolCall:
    call_id, arguments = entry.get("id"), entry["function"].get("arguments")
    text = arguments if isinstance(arguments, str) else "" if arguments is None else json.dumps(arguments)
    return ToolCall(call_id if isinstance(call_id, str) else "", str(entry["function"].get("name") or ""), text)


def _function(call: ToolCall) -> Json:
    return {"name": call.name, "arguments": call.arguments}


def _call_extras(entry: Json) -> Json:
    inner = without(entry["function"], "name", "arguments")
    return without(entry, "id", "type", "function") | ({"function": inner} if inner else {})


def _extra(part: Mapping[str, Any], *taken: str) -> Json:
    """All of a part but these fields of the object that is named after its type."""
    kind = part["type"]
    inner = without(part[kind], *taken) if isinstance(part[kind], Mapping) else {}
    return without(part, "type", kind) | ({kind: inner} if inner else {})


def _merged(fields: Json, extra: Json) -> Json:
    inner = {key: fields[key] | extra[key] for key in extra if isinstance(fields.get(key), dict)}
    return fields | extra | inner
