"""Gives a file as the text or the image that a reader would see."""

from hashlib import blake2b
from typing import BinaryIO, NamedTuple

from cellhost import Call, CallError, Image
from cellhost.toolkit.parsing import Parser

from .._pdf import PdfText, is_pdf, read_pdf
from . import notebooks
from .places import Place
from .text import Checkpoint, Result, Text

MEGABYTE = 1 << 20

_START_BYTES = 2048


class Document(NamedTuple):
    text: Text
    details: Result
    """What a result must add about this kind of file."""


class Documents:
    def __init__(self) -> None:
        self._parser = Parser()
        self._last_pdf: tuple[object, PdfText] | None = None
        self.close = self._parser.close

    def read(
        self, call: Call, place: Place, file: BinaryIO, encoding: str, checkpoint: Checkpoint, page: int = 1
    ) -> Document:
        """With an `encoding`, a notebook is the JSON that it is stored as."""
        limit_mb = call.host.settings.limits.result_mb
        if is_pdf(_start_of(file)):
            pdf = self._pdf(call, _whole(file, "a PDF", limit_mb), page)
            return Document(Text.of_string(pdf.text, checkpoint), _details_of(pdf))
        if page > 1:
            raise CallError("invalid_arguments", "`page` is for a PDF. For this file, set `offset` to skip lines.")
        if shows_cells(place, encoding) and (cells := notebooks.as_text(_whole(file, "a notebook", limit_mb))):
            return Document(Text.of_string(cells, checkpoint), {"format": "notebook"})
        file.seek(0)
        return Document(Text.of_file(file, encoding, checkpoint), {})

    def _pdf(self, call: Call, data: bytes, page: int) -> PdfText:
        """The last is kept, since a long one is read a piece at a time."""
        key, last = (blake2b(data).digest(), page), self._last_pdf
        if not last or last[0] != key:
            last = self._last_pdf = key, self._parser.run(call, read_pdf, data, first_page=page)
        return last[1]


def image_in(call: Call, file: BinaryIO) -> Image | None:
    """None for any other file, and for an SVG, which is text to edit."""
    try:
        if Image(_start_of(file)).mime_type == "image/svg+xml":
            return None
    except ValueError:
        return None
    return Image(_whole(file, "an image", call.host.settings.limits.result_mb * 0.7))  # Base64 adds a third.


def shows_cells(place: Place, encoding: str) -> bool:
    return place.path.suffix.lower() == ".ipynb" and not encoding


def _details_of(pdf: PdfText) -> Result:
    details: Result = {"format": "pdf", "pages": pdf.page_count}
    notes = pdf.notes
    if pdf.next_page:
        details["next_page"] = pdf.next_page
        notes = [*notes, f"This text stops before page {pdf.next_page}. For the rest, `read` with that `page`."]
    return details | ({"note": " ".join(notes)} if notes else {})


def _start_of(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read(_START_BYTES)


def _whole(file: BinaryIO, kind: str, limit_mb: float) -> bytes:
    if (size := file.seek(0, 2)) > limit_mb * MEGABYTE:
        message = f"The file has {size / MEGABYTE:,.0f} MB, and {kind} can have {limit_mb:.3g} MB (limits.result_mb)."
        raise CallError("too_large", f"{message} Make a smaller one with `shell`.")
    file.seek(0)
    return file.read(size)
