"""`Image` and `File`, which a command returns. Each reads its file at once, with the rights of the cell."""

import os
import re
import stat
from binascii import b2a_base64
from contextvars import ContextVar
from typing import IO, Any

from cellhost.errors import shorten
from cellhost.records import figures
from cellhost.records.media import Media, block_of, mime_type_of
from cellhost.records.policies import Limits
from cellhost.records.sizes import Budget

_Content = bytes | bytearray | memoryview | str | os.PathLike[str] | IO[bytes]
_XML_PROLOGUE = rb"(?><!--.*?-->|<\?.*?\?>|<!DOCTYPE svg[^>[]*(?:\[.*?\]\s*)?>)"
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/bmp": rb"BM....\0\0\0\0",
    "image/tiff": rb"II\*\0|MM\0\*",
    "image/avif": rb"....ftypavi[fs]",
    "image/heic": rb"....ftyphei[cx]",
    "image/svg+xml": rb"(?:\xef\xbb\xbf)?\s*(?:%b\s*)*<svg[\s/>]" % _XML_PROLOGUE,
}
_HEAD = 2048

limits_in_force: ContextVar[Limits | None] = ContextVar("limits_in_force", default=None)
"""Those of the running command, so that a file which could never be returned is not read."""


class Attachment:
    """Bytes with a type, which become a content block in a result."""

    data: bytes
    mime_type: str
    name: str = ""

    def block(self) -> dict[str, Any]:
        """The content block that stands for this in a result."""
        return block_of(Media(self.mime_type, b2a_base64(self.data, newline=False).decode(), self.name))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name or self.mime_type}, {len(self.data):,} bytes>"


class Image(Attachment):
    """A picture for the model to look at, from its encoded bytes, its path, a binary file, a figure or a PIL image."""

    def __init__(self, data_or_path: object) -> None:
        if (picture := figures.picture_in(data_or_path)) is None:
            self.data = _bytes_of(data_or_path)
        else:
            self.data = figures.render(picture)
            figures.close(picture)
        if not (mime_type := image_type(self.data)):
            what = repr(os.fspath(data_or_path)) if isinstance(data_or_path, str | os.PathLike) else "The data"
            raise ValueError(
                f"{what} is not an encoded image such as a PNG or a JPEG: it starts with {self.data[:12]!r}. "
                "Return other content as a File."
            )
        self.mime_type = mime_type


class File(Attachment):
    """A file for the caller, from its path. Bytes or an open binary file will do too, with a `name`."""

    def __init__(self, path: _Content, name: str = "", mime_type: str = "") -> None:
        self.name = name or (os.path.basename(path) if isinstance(path, str | os.PathLike) else "")
        self.data = _bytes_of(path)
        if not self.name:
            raise ValueError('A File that is made from bytes needs a name, as in File(data, name="report.pdf").')
        self.mime_type = mime_type or mime_type_of(self.name)


def image_type(data: bytes) -> str | None:
    """The MIME type that an image's first bytes announce. None for anything else."""
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, data[:_HEAD], re.DOTALL)), None)


def _bytes_of(content: object) -> bytes:
    if isinstance(content, str | os.PathLike):
        return _read(os.fspath(content))
    data = content.getvalue() if hasattr(content, "getvalue") else content
    data = data.read() if hasattr(data, "read") else data
    if not isinstance(data, bytes | bytearray | memoryview):
        hint = " For an array of pixels, return PIL.Image.fromarray(array)." if hasattr(data, "shape") else ""
        raise TypeError(f"Expected bytes, a path or a binary file, not {type(content).__name__}.{hint}")
    return bytes(data)


def _read(path: str) -> bytes:
    if len(path) > 1024 or path.startswith(("<", "data:", "http://", "https://")):
        raise ValueError(f"Text is taken as a file's path, and {shorten(path, 40)!r} is none. Give content as bytes.")
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):  # A pipe or a device might never end.
        raise ValueError(f"{path!r} is not a regular file.")
    Budget(limits_in_force.get()).require(status.st_size * 4 / 3, f"{os.path.basename(path)} in Base64")
    with open(path, "rb") as file:
        return file.read()
