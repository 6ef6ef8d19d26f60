"""Changes text, and keeps what `read` doesn't show: the encoding, a byte order mark and the line ends."""

import codecs
import re
from collections import Counter, defaultdict, deque
from typing import NamedTuple

from cellhost import CallError

from .text import BYTE_ORDER_MARK, BinaryFileError, EncodingError, codec_of

_LINE_END = re.compile(r"\r\n|\r|\n")
_ANY_LINE_END = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"


class StoredText(NamedTuple):
    """A file's text with its own line ends, and how it is stored."""

    text: str
    codec: str
    mark: str

    @classmethod
    def of(cls, content: bytes, encoding: str, *, is_whole: bool = True) -> "StoredText":
        codec = codec_of(encoding, content)
        try:
            text = codecs.getincrementaldecoder(codec)().decode(content, is_whole)
        except UnicodeDecodeError as error:
            line = len(_LINE_END.findall(content[: error.start].decode(codec, "replace"))) + 1
            raise EncodingError(codec, f"line {line} has the byte 0x{content[error.start]:02x}") from None
        mark = BYTE_ORDER_MARK if text.startswith(BYTE_ORDER_MARK) else ""
        return cls(text.removeprefix(mark), codec, mark)

    def encoded(self, text: str) -> bytes:
        """Other text, stored in the same way."""
        return _encoded(text if text.startswith(BYTE_ORDER_MARK) else self.mark + text, self.codec)


def rewritten(before: bytes, content: str, encoding: str) -> bytes:
    """New content in the form of the file that it replaces, of which `before` is the start."""
    try:
        stored = StoredText.of(before, encoding, is_whole=False)
    except (BinaryFileError, EncodingError) as error:
        if not encoding and isinstance(error, EncodingError):
            raise CallError("invalid_arguments", f"{error} To change it to UTF-8, set `encoding` to utf-8.") from None
        before = b""
    if not before:
        codec_of(encoding)
        return _encoded(content, encoding or "utf-8")
    return stored.encoded(_with_line_ends_of(stored.text, content))


def edited(before: bytes, old: str, new: str, replace_all: bool, encoding: str, max_size: int) -> tuple[bytes, int]:
    """The content with `old` replaced, and how many times. All its other bytes are kept."""
    stored = StoredText.of(before, encoding)
    if stored.encoded(stored.text) != before:
        raise CallError("invalid_arguments", f"Saving it as {stored.codec} would change other bytes too. Use `shell`.")
    text, count = replaced(stored.text, old, new, replace_all, max_size)
    return stored.encoded(text), count


def replaced(text: str, old: str, new: str, replace_all: bool, max_size: int) -> tuple[str, int]:
    """A line end in `old` matches any kind, and those in `new` become the kind that the place has."""
    if not old:
        raise CallError("invalid_arguments", "`old` is empty. Give the text to replace, or use `write`.")
    wanted = re.compile(_ANY_LINE_END.join(map(re.escape, _LINE_END.split(old))))
    if not (first := wanted.search(text)):
        raise CallError("invalid_arguments", "`old` isn't in the file. Read it, and copy the text with its spaces.")
    if not replace_all and (second := wanted.search(text, first.start() + 1)):
        one, two = (len(_LINE_END.findall(text, 0, found.start())) + 1 for found in (first, second))
        raise CallError(
            "invalid_arguments",
            f"`old` is in the file more than once (lines {one} and {two}). Add text around it, or set `replace_all`.",
        )
    kept, count = wanted.subn("", text)
    if (size := len(kept) + count * len(new)) > max_size:
        message = f"The file would have {size:,} characters, and `edit` makes up to {max_size:,} (limits.arguments_mb)."
        raise CallError("too_large", f"{message} Use `shell`.")
    plain, usual = _LINE_END.sub("\n", new), _usual_line_end(text)
    if "\r" not in text or not _LINE_END.search(old):
        return wanted.sub(plain.replace("\n", usual).replace("\\", r"\\"), text), count
    return wanted.sub(lambda found: _with_line_ends_of(found[0], plain), text), count


def _with_line_ends_of(before: str, content: str) -> str:
    """A line that stays keeps its own end, and a new one gets the usual. Content with a CR is meant as it is."""
    if "\r" not in before or "\r" in content:
        return content
    ends: dict[str, deque[str]] = defaultdict(deque)
    for line, end in zip(_LINE_END.split(before), _LINE_END.findall(before), strict=False):
        ends[line].append(end)
    usual, (*lines, last) = _usual_line_end(before), content.split("\n")
    pieces = [""]
    for line in lines:
        end = ends[line].popleft() if ends.get(line) else usual
        # A lone CR and then a lone LF would read as one line end.
        pieces.append(line + end if line or end != "\n" or not pieces[-1].endswith("\r") else "\r")
    return "".join(pieces) + last


def _usual_line_end(text: str) -> str:
    pairs = text.count("\r\n")
    counts = Counter({"\n": text.count("\n") - pairs, "\r\n": pairs, "\r": text.count("\r") - pairs})
    return counts.most_common(1)[0][0]


def _encoded(text: str, codec: str) -> bytes:
    try:
        return text.encode(codec)
    except UnicodeEncodeError as error:
        message = f"{codec} has no {text[error.start]!a}, so nothing was written. Leave it out, or convert the file."
        raise CallError("invalid_arguments", message) from None
