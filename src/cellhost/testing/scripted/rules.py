"""What providers refuse on either wire."""

import base64
import json
import re
from collections.abc import Iterator, Sequence

from cellhost.schema.provider_rules import problems
from cellhost.testing.scripted.script import Json

_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}
_MAX_IMAGE_BYTES = 20 * 2**20


def common_problems(request: Json, conversation_field: str) -> Iterator[str]:
    yield from (f"`{key}` is missing." for key in ("model", conversation_field) if not request.get(key))
    if re.search("[\ud800-\udfff]", json.dumps(request, ensure_ascii=False)):
        yield "The request has a lone surrogate."
    if "stream_options" in request and not request.get("stream"):
        yield "`stream_options` needs `stream`."


def tool_problems(definitions: Sequence[Json], max_tools: int) -> Iterator[str]:
    """Check chat-completions tool definitions."""
    if not 1 <= len(definitions) <= max_tools:
        yield f"`tools` must have 1 to {max_tools} items, not {len(definitions)}."
    names = [tool.get("function", {}).get("name") for tool in definitions]
    if len(set(names)) < len(names):
        yield "Two tools have one name."
    for name, tool in zip(names, definitions, strict=True):
        yield from (f"{name}: {problem}" for problem in problems(tool))


def call_problems(call_id: str, function: Json, taken: set[str], max_id_chars: int) -> Iterator[str]:
    """Check a call in the history, and add its id to `taken`."""
    if not call_id or call_id in taken:
        yield f"The call id {call_id!r} is empty or taken."
    taken.add(call_id)
    if len(call_id) > max_id_chars:
        yield f"The call id {call_id!r} is over {max_id_chars} characters."
    if not re.fullmatch(r"[\w-]+", function.get("name", ""), re.ASCII):
        yield f"The call {call_id!r} needs a legal name."
    if not _is_object_text(function.get("arguments", "")):
        yield f"The arguments of {call_id!r} aren't the JSON text of an object."


def read_data_url(url: str) -> tuple[str, bytes] | None:
    """The type and the bytes, or None if it isn't a Base64 data URL."""
    if not (head := re.match(r"data:([\w.+-]+/[\w.+-]+);base64,", url)):
        return None
    try:
        return head[1], base64.b64decode(url[head.end() :], validate=True)
    except ValueError:
        return None


def image_problems(url: str) -> Iterator[str]:
    if url.startswith(("http://", "https://")):
        return
    if not (image := read_data_url(url)):
        yield f"The image {url[:40]!r} is neither a web address nor a Base64 data URL."
    elif (mime_type := image[0]) not in _IMAGE_SIGNATURES:
        yield f"The image type {mime_type} isn't one of {', '.join(_IMAGE_SIGNATURES)}."
    elif not re.match(_IMAGE_SIGNATURES[mime_type], image[1], re.DOTALL):
        yield f"An image's bytes aren't {mime_type}."
    elif len(image[1]) > _MAX_IMAGE_BYTES:
        yield f"An image is over {_MAX_IMAGE_BYTES:,} bytes."


def file_problems(file: Json) -> Iterator[str]:
    if not (url := file.get("file_data")):
        if not (file.get("file_id") or file.get("file_url")):
            yield "A file needs its data, its id or its address."
        return
    if not file.get("filename"):
        yield "`file_data` needs a `filename`."
    if not (content := read_data_url(url)):
        yield "`file_data` isn't a Base64 data URL."
    elif content[0] == "application/pdf" and b"%PDF-" not in content[1][:1024]:
        yield "A file's bytes aren't application/pdf."


def _is_object_text(arguments: str) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except ValueError:
        return False
