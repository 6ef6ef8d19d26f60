"""Reads and searches text, in bounded memory however long its lines are."""

import codecs
import io
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple, TextIO

from cellhost import CallError, shorten

Result = dict[str, Any]
Checkpoint = Callable[[], object]
"""Called between steps, to raise if the work should stop."""

PAGE_CHARACTERS = 16_000
BYTE_ORDER_MARK = "\ufeff"

_PIECE_CHARACTERS = 1 << 16
_LINES_UNCHECKED = 256
_SNIFF_BYTES = 8192
_HIT_CHARACTERS = 200
UNDECODED = re.compile("[\udc80-\udcff]")
_WIDE_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_DEFINITION = re.compile(
    r"[ \t]*(?:(?:export|default|public|private|protected|static|abstract|final|async|pub(?:\(\w+\))?) ){0,4}"
    r"(class|def|function|func|fn|struct|enum|interface|trait|type) (?:\([^)]{0,80}\) )?(\w+)"
)
_HEADING = re.compile(r"(#{1,6}) (.+)")


class BinaryFileError(CallError):
    def __init__(self) -> None:
        message = "The file has a null byte, so it counts as binary. Try `shell`, or for UTF-16 text set `encoding`."
        super().__init__("invalid_arguments", message)


class EncodingError(CallError):
    def __init__(self, codec: str, evidence: str) -> None:
        message = f"The file isn't {codec} text: {evidence}. Set `encoding` to its own, such as cp1252, gbk or utf-16."
        super().__init__("invalid_arguments", message)


class Piece(NamedTuple):
    """A line, or a part of a very long one. `line` and `column` count what comes before it."""

    line: int
    column: int
    text: str


def with_note(result: Result, note: str) -> Result:
    return result | {"note": f"{result.get('note', '')} {note}".lstrip()} if note else result


def codec_of(encoding: str, start: bytes = b"") -> str:
    """The codec for a file that starts so. It leaves a byte order mark in the text, so that a write can keep it."""
    try:
        "".encode(codec := codecs.lookup(encoding or "utf-8").name.removesuffix("-sig"))
    except (LookupError, ValueError):
        message = f"{shorten(encoding)!r} is no text encoding. Give one such as utf-8, cp1252, gbk or utf-16."
        raise CallError("invalid_arguments", message) from None
    if codec in _WIDE_MARKS:
        return f"{codec}-be" if start.startswith(_WIDE_MARKS[codec][1]) else f"{codec}-le"
    if not codec.startswith(tuple(_WIDE_MARKS)) and b"\0" in start[:_SNIFF_BYTES]:
        for name, marks in _WIDE_MARKS.items():
            if start.startswith(marks):
                raise EncodingError(codec, f"it starts with the byte order mark of {name.upper()}")
        raise BinaryFileError
    return codec


class Text:
    """A file's text, less any byte order mark, with every line end as a line feed."""

    def __init__(self, reader: TextIO, checkpoint: Checkpoint, codec: str = "utf-8") -> None:
        self._reader = reader
        self._checkpoint = checkpoint
        self._codec = codec
        self.fault: EncodingError | None = None
        """Set once a search has passed over bytes that don't decode."""

    @classmethod
    def of_file(cls, file: BinaryIO, encoding: str, checkpoint: Checkpoint) -> "Text":
        codec = codec_of(encoding, start := file.read(_SNIFF_BYTES))
        mark = BYTE_ORDER_MARK.encode(codec, "ignore")
        file.seek(len(mark) if start.startswith(mark) else 0)
        return cls(io.TextIOWrapper(file, codec, "surrogateescape"), checkpoint, codec)

    @classmethod
    def of_string(cls, text: str, checkpoint: Checkpoint) -> "Text":
        return cls(io.StringIO(text, None), checkpoint)

    def page(self, offset: int, limit: int, column: int) -> Result:
        """Whole lines as far as they fit a page, and where to go on if there is more."""
        page, lines = "", 0
        for piece in self._pieces():
            if (lines := piece.line + 1) <= offset:
                continue
            skipped = max(0, column - piece.column) if piece.line == offset else 0
            text, room = piece.text[skipped:], PAGE_CHARACTERS - len(page)
            if piece.line >= offset + limit or (len(text) > room and piece.line > offset):
                return {"content": page, "next_offset": piece.line}
            if not text.isascii() and (fault := self._fault_in(text[:room], piece.line)):
                raise fault
            if len(text) > room:
                rest = {"next_offset": offset, "next_column": piece.column + skipped + room}
                return {"content": page + text[:room]} | rest
            page += text
        return {"content": page} | ({"note": f"The file ends after {lines} lines."} if offset and not page else {})

    def definitions(self, is_markdown: bool) -> Iterator[Result]:
        """The classes, functions and types, or the headings. It goes by the line, so a broken file has them too."""
        fenced, pattern = False, _HEADING if is_markdown else _DEFINITION
        for piece in self._pieces():
            self.fault = self.fault or self._fault_in(piece.text, piece.line)
            fenced ^= is_markdown and piece.text.startswith("```")
            if not (piece.column or fenced) and (found := pattern.match(piece.text)):
                yield {
                    "line": piece.line + 1,
                    "name": _excerpt(found[2].rstrip()),
                    "text": _excerpt(piece.text.rstrip()),
                }

    def lines_with(self, query: str) -> Iterator[Result]:
        """The lines on which some text starts, in any case, and with its accents composed or not."""
        query = re.sub(r"\r\n?", "\n", query)
        spellings = {query, unicodedata.normalize("NFC", query), unicodedata.normalize("NFD", query)}
        wanted = re.compile("|".join(map(re.escape, sorted(spellings))), re.IGNORECASE)
        overlap = max(map(len, spellings)) + _HIT_CHARACTERS
        block, line, searched, last_hit = "", 0, 0, -1
        while True:
            self._checkpoint()
            with self._decoding():
                block += (fresh := self._reader.read(_PIECE_CHARACTERS))
            self.fault = self.fault or self._fault_in(block, line)
            # A match near the end waits for the next round, which has the rest of it and of its line.
            end, counted = len(block) - overlap if fresh else len(block), 0
            while (found := wanted.search(block, searched)) and found.start() < end:
                line, counted = line + block.count("\n", counted, found.start()), found.start()
                if line != last_hit:
                    yield {"line": (last_hit := line) + 1, "text": _around(block, found.start())}
                searched = block.find("\n", found.start()) + 1 or len(block)
            if not fresh:
                return
            dropped = max(0, end - _HIT_CHARACTERS)
            line += block.count("\n", counted, dropped) - block.count("\n", dropped, counted)
            block, searched = block[dropped:], max(searched, end) - dropped

    def _pieces(self) -> Iterator[Piece]:
        line = column = 0
        with self._decoding():
            while text := self._reader.readline(_PIECE_CHARACTERS):
                if column or line % _LINES_UNCHECKED == 0:
                    self._checkpoint()
                yield Piece(line, column, text)
                line, column = (line + 1, 0) if text.endswith("\n") else (line, column + len(text))

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        """Some codecs have faults that can't be carried along as escapes."""
        try:
            yield
        except UnicodeError as error:
            raise EncodingError(self._codec, str(getattr(error, "reason", error))) from None

    def _fault_in(self, text: str, first_line: int) -> EncodingError | None:
        if text.isascii() or not (found := UNDECODED.search(text)):
            return None
        line = first_line + text.count("\n", 0, found.start()) + 1
        return EncodingError(self._codec, f"line {line} has the byte 0x{ord(found[0]) & 0xFF:02x}")


def _around(block: str, position: int) -> str:
    earliest = max(0, position - _HIT_CHARACTERS // 2)
    start = block.rfind("\n", max(0, earliest - 1), position) + 1
    line = block[start or earliest : position + _HIT_CHARACTERS + 1].partition("\n")[0]
    return _excerpt(("…" if earliest and not start else "") + line.strip())


def _excerpt(text: str) -> str:
    """Bytes that didn't decode are spelt out."""
    return UNDECODED.sub(lambda byte: f"\\x{ord(byte[0]) & 0xFF:02x}", shorten(text, _HIT_CHARACTERS))
