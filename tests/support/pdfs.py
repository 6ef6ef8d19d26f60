"""Small real PDFs."""

import io

from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

_PICTURE = b"q 200 0 0 200 0 0 cm BI /W 1 /H 1 /CS /G /BPC 8 ID \x80 EI Q"


def make_pdf(pages, title=None, password=None, change=None):
    """A page is its Latin text, or None for a scanned one. `change` is given the writer last."""
    writer = PdfWriter()
    font = _names({"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica", "/Encoding": "/WinAnsiEncoding"})
    for text in pages:
        page = writer.add_blank_page(612, 792)
        page[NameObject("/Resources")] = _names({"/Font": _names({"/F1": font})})
        lines = b" ".join(b"<%s> '" % line.encode("cp1252").hex().encode() for line in (text or "").splitlines())
        content = DecodedStreamObject()
        content.set_data(_PICTURE if text is None else b"BT /F1 12 Tf 14 TL 72 720 Td %s ET" % lines)
        page.replace_contents(content)
    if title:
        writer.add_metadata({"/Title": title})
    if change:
        change(writer)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="RC4-128")
    file = io.BytesIO()
    writer.write(file)
    return file.getvalue()


def _names(items):
    return DictionaryObject(
        {NameObject(key): NameObject(value) if isinstance(value, str) else value for key, value in items.items()}
    )
