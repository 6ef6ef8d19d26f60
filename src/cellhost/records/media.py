"""Images and files, which stand anywhere in a result as MCP's content blocks."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct


class Media(Struct, frozen=True, omit_defaults=True, tag="media"):
    """An image, a sound or a file. `data` is Base64."""

    mime_type: str
    data: str
    name: str = ""
    """A file's name, if it has one. A cell may have chosen it, so it is never a path to open."""


def media_of(block: object) -> Media | None:
    """What a content block holds. None for any other value."""
    match block:
        case {"type": "image" | "audio", "mimeType": str(mime_type), "data": str(data)}:
            return Media(mime_type, data)
        case {"type": "resource", "resource": {"uri": str(uri), "blob": str(data)} as resource}:
            return Media(str(resource.get("mimeType") or "application/octet-stream"), data, uri.rpartition("/")[2])
    return None


def replace_media(value: Any, replacement: Callable[[Media], Any]) -> Any:
    """A copy of some JSON data, with each content block replaced."""
    if isinstance(value, dict):
        if media := media_of(value):
            return replacement(media)
        return {key: replace_media(item, replacement) for key, item in value.items()}
    return [replace_media(item, replacement) for item in value] if isinstance(value, list) else value
