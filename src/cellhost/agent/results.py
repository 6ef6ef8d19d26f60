"""A call's result as the message that the model reads: JSON text, and the media that stood in it."""

import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from cellhost.errors import CellhostError, Result, shorten
from cellhost.models.chat_format import is_base64
from cellhost.models.messages import Message, Part
from cellhost.records.media import Media, split_media
from cellhost.records.values import to_json
from cellhost.system.files import digest
from cellhost.toolkit.saved_files import SavedFiles


def result_message(call_id: str, result: Result, origin: str, shorten_text: Callable[[str], str]) -> Message:
    encoded = to_json(result)
    media: list[Media] = []
    if b'"mimeType"' in encoded or b'"blob"' in encoded:
        rest, media = split_media(msgspec.json.decode(encoded))
        encoded = to_json(rest)
    text = shorten_text(encoded.decode())
    attached = [
        Part(media=item) if is_base64(item.data) else Part(f"[Attachment {number} is empty or isn't Base64.]")
        for number, item in enumerate(media, 1)
    ]
    content = (Part(text), *attached) if attached else text
    return Message("tool", content, call_id=call_id, time=time.time(), origin=origin)


def cut_result(message: Message, limit: int, files: SavedFiles) -> Message:
    """A tool's message with less text. Any other stays as it is."""
    if message.role != "tool" or len(message.text) <= limit:
        return message
    text, media = cut_text(message.text, limit, files), [part for part in message.parts if part.media]
    return replace(message, content=(Part(text), *media) if media else text)


def cut_text(text: str, limit: int, files: SavedFiles) -> str:
    """If it is over the limit, its start and its end, around a note of where the whole is kept."""
    if len(text) <= limit:
        return text
    whole = text.encode(errors="replace")
    with suppress(msgspec.DecodeError, RecursionError):
        whole = msgspec.json.format(whole)  # Tools read and search a file by its lines.
    whereabouts = save(files, f"result-{digest(whole)[:16]}.json", whole)
    kept = max(limit - len(whereabouts) - 100, 0)
    head, tail = text[: kept - kept // 4], text[len(text) - kept // 4 :]
    return f"{head}\n[{len(text) - kept:,} of {len(text):,} characters were cut here. The whole {whereabouts}]\n{tail}"


def save(files: SavedFiles, name: str, data: bytes) -> str:
    """Save a file, and give the end of a sentence that says where."""
    try:
        return f"is saved at {files.save(name, data)}"
    except (OSError, CellhostError) as error:
        return f"couldn't be saved ({shorten(str(error), 200)})"
