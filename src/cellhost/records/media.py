"""Images and files, which stand anywhere in a result as MCP's content blocks."""

import os
from collections.abc import Callable
from typing import Any

from msgspec import Struct

_UNKNOWN_TYPE = "application/octet-stream"
_BLOCK_KEYS = ("type", "mimeType", "data", "resource", "annotations", "_meta")
_VIEWABLE = ("image/png", "image/jpeg", "image/gif", "image/webp")
_OFFICE = "application/vnd.openxmlformats-officedocument"
# What Python's own table lacks in some of the versions that we support.
_MORE_TYPES = {
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".md": "text/markdown",
    ".yaml": "application/yaml",
    ".wav": "audio/wav",
    ".ogg": "audio/ogg",
    ".flac": "audio/flac",
    ".webp": "image/webp",
}


class Media(Struct, frozen=True, omit_defaults=True, tag="media"):
    """An image, a sound or a file. `data` is Base64."""

    mime_type: str
    data: str
    name: str = ""
    """A file's name, if it has one. A cell may have chosen it, so it is never a path to open."""

    @property
    def is_viewable(self) -> bool:
        """Whether it is an image of a type that models take."""
        return self.mime_type in _VIEWABLE

    @property
    def url(self) -> str:
        return f"data:{self.mime_type};base64,{self.data}"


def media_of(block: object) -> Media | None:
    """What a content block holds. None for any other value."""
    match block:
        case {"type": "image" | "audio", "mimeType": str(mime_type), "data": str(data)}:
            return Media(mime_type, data)
        case {"type": "resource", "resource": {"uri": str(uri), "blob": str(data)} as resource}:
            from urllib.parse import unquote

            return Media(str(resource.get("mimeType") or _UNKNOWN_TYPE), data, unquote(uri.rpartition("/")[2]))
    return None


def block_of(media: Media) -> dict[str, Any]:
    """The content block for some media. Only a resource can carry a name."""
    kind = media.mime_type.partition("/")[0]
    if kind in ("image", "audio") and not media.name:
        return {"type": kind, "mimeType": media.mime_type, "data": media.data}
    from urllib.parse import quote

    uri = f"file:///{quote(media.name, safe='', errors='replace')}"
    return {"type": "resource", "resource": {"uri": uri, "mimeType": media.mime_type, "blob": media.data}}


def replace_media(value: Any, replacement: Callable[[Media], Any]) -> Any:
    """A copy of some JSON data, with each content block replaced."""
    if isinstance(value, dict):
        if (media := media_of(value)) is None:
            return {key: replace_media(item, replacement) for key, item in value.items()}
        if others := {key: item for key, item in value.items() if key not in _BLOCK_KEYS}:  # A caption, say.
            return {value["type"]: replacement(media)} | replace_media(others, replacement)
        return replacement(media)
    return [replace_media(item, replacement) for item in value] if isinstance(value, list) else value


def split_media(result: dict[str, Any]) -> tuple[dict[str, Any], list[Media]]:
    """A result without Base64, and its media. Each block's place holds its number in that list, counted from 1."""
    found: list[Media] = []

    def take(media: Media) -> dict[str, Any]:
        found.append(media)
        return {"attachment": len(found), "mimeType": media.mime_type} | ({"name": media.name} if media.name else {})

    return replace_media(result, take), found


def mime_type_of(name: str) -> str:
    return _types_by_suffix().get(os.path.splitext(name)[1].lower(), _UNKNOWN_TYPE)


def suffix_of(mime_type: str) -> str:
    """The usual ending of a file of this type."""
    wanted = mime_type.partition(";")[0].strip().lower()
    return next((suffix for suffix, known in _types_by_suffix().items() if known == wanted), ".bin")


def _types_by_suffix() -> dict[str, str]:
    import mimetypes  # Its functions would read the system's tables, which a confined cell may not.

    return mimetypes.types_map | _MORE_TYPES
