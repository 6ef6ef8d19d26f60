"""Reads, edits and searches text files, in bounded memory however long their lines are."""

import io
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from cellhost.errors import CallError, Result, shorten

PAGE_CHARACTERS = 16_000

_PIECE_CHARACTERS = 1 << 16
_SNIFF_BYTES = 8192
_DEFINITION = re.compile(
    r"[ \t]*(?:(?:export|default|public|private|protected|static|abstract|final|async|pub(?:\(\w+\))?) ){0,4}"
    r"(class|def|function|func|fn|struct|enum|interface|trait|type) (?:\([^)]{0,80}\) )?(\w+)"
)
_HEADING = re.compile(r"(#{1,6}) (.+)")


class Piece(NamedTuple):
    """A line, or a part of a very long one. `line` and `column` count what comes before it."""

    line: int
    column: int
    text: str


def pieces(file: BinaryIO) -> Iterator[Piece]:
    """A file's text, less any byte order mark, with every line end as a line feed."""
    if b"\0" in file.read(_SNIFF_BYTES):
        raise CallError("invalid_arguments", "The file is binary or UTF-16, not UTF-8 text. Try `shell`.")
    file.seek(0)
    line = column = 0
    with io.TextIOWrapper(file, "utf-8-sig", "replace") as reader:
        while text := reader.readline(_PIECE_CHARACTERS):
            yield Piece(line, column, text)
            line, column = (line + 1, 0) if text.endswith("\n") else (line, column + len(text))


def read_page(file: BinaryIO, offset: int, limit: int, column: int) -> Result:
    """Whole lines as far as they fit a page, and where to go on if there is more."""
    page = ""
    for piece in pieces(file):
        if piece.line < offset:
            continue
        skipped = max(0, column - piece.column) if piece.line == offset else 0
        text, room = piece.text[skipped:], PAGE_CHARACTERS - len(page)
        if piece.line >= offset + limit or (len(text) > room and piece.line > offset):
            return {"content": page, "next_offset": piece.line}
        if len(text) > room:
            rest = {"next_offset": offset, "next_column": piece.column + skipped + room}
            return {"content": page + text[:room]} | rest
        page += text
    return {"content": page}


def replaced(content: bytes, old: str, new: str, replace_all: bool) -> tuple[bytes, int]:
    """The content with `old` replaced, and how many times. Its line ends and all its other bytes are kept."""
    if not old:
        raise CallError("invalid_arguments", "`old` is empty. Give the text to replace, or use `write`.")
    first_end = re.search(rb"\r\n|\r|\n", content)
    new_bytes = (first_end[0] if first_end else b"\n").join(_lines(new))
    wanted = re.compile(rb"(?:\r\n|\r(?!\n)|(?<!\r)\n)".join(map(re.escape, _lines(old))))
    first = wanted.search(content)
    if not first:
        raise CallError("invalid_arguments", "`old` isn't in the file. Read it, and copy the text with its spaces.")
    if not replace_all and (second := wanted.search(content, first.start() + 1)):
        one, two = (content.count(b"\n", 0, found.start()) + 1 for found in (first, second))
        raise CallError(
            "invalid_arguments",
            f"`old` is in the file more than once (lines {one} and {two}). Add text around it, or set `replace_all`.",
        )
    return wanted.subn(lambda found: new_bytes, content)


def definitions(file: BinaryIO, is_markdown: bool) -> Iterator[Result]:
    """The classes, functions and types, or the headings. It goes by the line, so a broken file has them too."""
    fenced = False
    for piece in pieces(file):
        fenced ^= is_markdown and piece.text.startswith("```")
        if not (piece.column or fenced) and (found := (_HEADING if is_markdown else _DEFINITION).match(piece.text)):
            yield {"line": piece.line + 1, "name": shorten(found[2], 200), "text": shorten(piece.text.rstrip(), 200)}


def lines_with(file: BinaryIO, query: str) -> Iterator[Result]:
    """The lines that hold some text, in any case."""
    wanted = re.compile(re.escape(query), re.IGNORECASE)
    before, last_hit = "", -1
    for piece in pieces(file):
        text = before + piece.text if piece.column else piece.text
        before = text[-len(query) :]
        if piece.line != last_hit and (found := wanted.search(text)):
            last_hit = piece.line
            yield {"line": piece.line + 1, "text": shorten(text[max(0, found.start() - 100) :].strip(), 200)}


def _lines(text: str) -> list[bytes]:
    return re.split(rb"\r\n|\r|\n", text.encode())
