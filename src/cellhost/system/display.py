"""Makes text that a cell, a model or a server wrote safe for a terminal."""

import json
import os
import re
from collections.abc import Iterator
from unicodedata import east_asian_width

_CONTROLS = "\x00-\x08\x0b-\x1f\x7f-\x9f"
_REORDERING = "\u2028-\u202e\u2066-\u206f"
_UNSAFE = f"{_CONTROLS}{_REORDERING}\ud800-\udfff\ufff9-\ufffb\U000e0000-\U000e007f"
_INVISIBLE = "\u061c\u180e\u200b-\u200f\u2060-\u2064\ufeff"
_FLAG = "\U0001f3f4[\U000e0030-\U000e0039\U000e0061-\U000e007a]{3,7}\U000e007f"
# Joiners and direction marks belong to other scripts and to emoji. Amid ASCII they only hide a difference.
_BESIDE_SCRIPT = (
    f"(?<=[^\x00-\x7f{_INVISIBLE}])[{_INVISIBLE}]{{1,3}}|[{_INVISIBLE}]{{1,3}}(?=[^\x00-\x7f{_INVISIBLE}{_UNSAFE}])"
)
_SUSPECT = f"({_FLAG}|{_BESIDE_SCRIPT})|[{_UNSAFE}{_INVISIBLE}]"


def printable(text: str) -> str:
    """The text with an escape, such as `\\x1b`, for whatever could hide, reorder or redraw the rest.

    Line breaks and tabs stay, as do the spaces, joiners and marks that languages and emoji need.
    """
    if text.isprintable():
        return text
    return re.sub(_SUSPECT, lambda found: found[1] or ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def printable_json(text: str) -> str:
    """`printable` for JSON text, whose value it leaves as it is."""
    return re.sub(_SUSPECT, lambda found: found[1] or _json_escape(found[0]), text)


def quoted_lines(speaker: str, text: str) -> str:
    """`printable`, with each row of the screen marked as the speaker's, so that none can pass for the host's own."""
    mark = " ".join(printable(speaker).split()) + " | "
    lines = printable(text).expandtabs().split("\n")
    try:
        room = max((os.get_terminal_size(2).columns or 80) - sum(map(_width, mark)), 10)
    except OSError:
        return "\n".join(mark + line for line in lines)
    return "\n".join(mark + row for line in lines for row in _rows(line, room))


def _rows(line: str, room: int) -> Iterator[str]:
    """Where a terminal wraps a line, the rest would start with no mark."""
    start = used = 0
    for index, character in enumerate(line):
        if (used := used + _width(character)) > room:
            yield line[start:index]
            start, used = index, _width(character)
    yield line[start:]


def _width(character: str) -> int:
    return 2 if east_asian_width(character) in "WF" else 1


def _json_escape(character: str) -> str:
    return "\\u007f" if character == "\x7f" else json.dumps(character)[1:-1]
