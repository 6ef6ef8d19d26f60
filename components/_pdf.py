"""The text of a PDF. Run `read_pdf` through a `Parser`, never in the host."""

import io
from typing import TYPE_CHECKING

from msgspec import Struct

from cellhost import CallError

if TYPE_CHECKING:
    from pypdf import PageObject

_SECONDS = 15
_MAX_CHARACTERS = 5_000_000
_LISTED_PAGES = 20


class PdfText(Struct, frozen=True):
    title: str
    text: str
    """Each page's text, under a line such as `[Page 3]`."""
    page_count: int
    next_page: int | None
    """The first page that wasn't read, if time or room ran out."""
    notes: list[str]
    """What the pages that were read hold and the text lacks, in sentences."""


def is_pdf(data: bytes) -> bool:
    return data[:1024].lstrip().startswith(b"%PDF-")


def read_pdf(data: bytes, first_page: int = 1, max_characters: int = _MAX_CHARACTERS) -> PdfText:
    """Read whole pages from `first_page` on, until the text has `max_characters`."""
    from time import monotonic

    from pypdf import PdfReader

    deadline = monotonic() + _SECONDS
    reader = PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise CallError("invalid_arguments", "It is a PDF that needs a password.")
    count = len(reader.pages)
    if first_page > max(count, 1):
        raise CallError("invalid_arguments", f"It has no page {first_page}: its pages are 1 to {count}.")
    texts: list[str] = []
    gaps: dict[str, list[int]] = {}
    size = 0
    for number in range(first_page, count + 1):
        if texts and (size >= max_characters or monotonic() > deadline):
            break
        text, gap = _read_page(reader.pages[number - 1])
        texts.append(f"[Page {number}]\n{text}".rstrip())
        size += len(texts[-1])
        if gap:
            gaps.setdefault(gap, []).append(number)
    notes = [f"{gap} ({_pages(numbers)})." for gap, numbers in gaps.items()]
    if attached := list(reader.attachments):
        notes.append(f"The PDF's attachments are left out: {', '.join(attached)[:300]}.")
    end = first_page + len(texts)
    title = str(reader.metadata.title or "") if reader.metadata else ""
    return PdfText(title, "\n\n".join(texts), count, end if end <= count else None, notes)


def _read_page(page: "PageObject") -> tuple[str, str]:
    """The page's text, and what that lacks."""
    try:
        text = "\n".join([page.extract_text().strip(), *_annotations(page)]).strip()
        has_images = bool(page.images.keys())
    except Exception:  # One damaged page mustn't cost the others, and pypdf raises every kind of error.
        return "", "A damaged page is left out"
    if not text:
        return "", "A page has no text, as it is scanned, drawn or blank. What it shows is left out"
    return text, "Pictures are left out" if has_images else ""


def _annotations(page: "PageObject") -> list[str]:
    """Filled-in fields, comments and the targets of links lie over the page, and aren't part of its text."""
    lines = []
    for reference in page.annotations or ():
        item = reference.get_object()
        field = item if "/T" in item or "/Parent" not in item else item["/Parent"]
        if item.get("/Subtype") == "/Widget" and field.get("/V"):
            lines.append(f"[Field {field.get('/T', '')}: {field['/V']}]")
        elif "/A" in item and "/URI" in item["/A"]:
            lines.append(f"[Link: {item['/A']['/URI']} ]")
        elif item.get("/Contents"):
            lines.append(f"[Comment: {item['/Contents']}]")
    return list(dict.fromkeys(lines))


def _pages(numbers: list[int]) -> str:
    more = f" and {len(numbers) - _LISTED_PAGES} more" if len(numbers) > _LISTED_PAGES else ""
    return f"page{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers[:_LISTED_PAGES]))}{more}"
