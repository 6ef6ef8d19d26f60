"""Guesses at what a message costs, with no tokenizer."""

import base64
import io
import re
from collections.abc import Iterable

from cellhost.models.messages import Message, Part
from cellhost.records.media import Media
from cellhost.records.values import to_json

BYTES_PER_TOKEN = 3
"""A cautious guess: English has about four, and Chinese and JSON about three."""

_FRAME_TOKENS = 10
_MIN_IMAGE_TOKENS, _MAX_IMAGE_TOKENS = 85, 1600
_PIXELS_PER_TOKEN = 750
_PAGE_TOKENS, _PAGE_BYTES = 1500, 100_000
_OTHER_BYTES_PER_TOKEN = 500
_HEADER_CHARS = 1 << 18
_RASTER_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF")


def tokens_of(messages: Iterable[Message]) -> int:
    return sum(map(_message_tokens, messages))


def text_tokens(text: str) -> int:
    return len(text if text.isascii() else text.encode(errors="replace")) // BYTES_PER_TOKEN


def byte_count(media: Media) -> int:
    return len(media.data) * 3 // 4


def pixel_size(media: Media) -> tuple[int, int] | None:
    """From the header alone. The host decodes no stranger's image."""
    import imagesize  # type: ignore[import-untyped]

    header = base64.b64decode(media.data[:_HEADER_CHARS])
    size = imagesize.get(io.BytesIO(header), exif_rotation=False) if header.startswith(_RASTER_SIGNATURES) else (0, 0)
    return size if min(size) > 0 else None


def _message_tokens(message: Message) -> int:
    content = message.content
    said = text_tokens(content) if isinstance(content, str) else sum(map(_part_tokens, content or ()))
    return _FRAME_TOKENS + said + sum(2 * _FRAME_TOKENS + text_tokens(call.arguments) for call in message.calls)


def _part_tokens(part: Part) -> int:
    if part.text is not None:
        return text_tokens(part.text)
    if part.media:
        return _media_tokens(part.media)
    return _MAX_IMAGE_TOKENS if part.url else min(len(to_json(part.extra)) // BYTES_PER_TOKEN, _MAX_IMAGE_TOKENS)


def _media_tokens(media: Media) -> int:
    """Providers count an image by its pixels once they have scaled it down, and a PDF by its pages."""
    if media.mime_type.startswith("image/"):
        size = pixel_size(media)
        tokens = size[0] * size[1] // _PIXELS_PER_TOKEN if size else _MAX_IMAGE_TOKENS
        return max(_MIN_IMAGE_TOKENS, min(tokens, _MAX_IMAGE_TOKENS))
    if media.mime_type == "application/pdf":
        pages = len(re.findall(rb"/Type\s{0,2}/Page\b", base64.b64decode(media.data)))
        return _PAGE_TOKENS * (pages or 1 + byte_count(media) // _PAGE_BYTES)
    return min(byte_count(media) // _OTHER_BYTES_PER_TOKEN, 10 * _PAGE_TOKENS)
