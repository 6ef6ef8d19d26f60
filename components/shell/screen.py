"""Output as a terminal would leave it: with no colours, and with only the last frame of what was redrawn."""

import re
from dataclasses import dataclass, replace

from .streams import TAIL_CHARACTERS

HEAD_CHARACTERS = 4_000

_ROWS = 200
_COLUMNS = 10_000
_SEQUENCE = r"\x1b\[([0-?]{0,64})[ -/]?([@-~])|\x1b\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)|\x1b[ -/]?[0-Z\\^-~]"
_COLOUR = re.compile(r"\x1b\[[0-9;:]{0,64}m")
_CONTROL = re.compile(rf"\r(?!\n)|\x08|{_SEQUENCE}")
_UNFINISHED = re.compile(r"(?:\r|\x1b(?:\[[0-?]{0,64}[ -/]?|\][^\x07\x1b\n]{0,2048}\x1b?|[ -/])?)\Z")
_UNFINISHED_CHARACTERS = 2100


@dataclass
class Excerpt:
    """The start and the end of a text that may grow without limit."""

    head: str = ""
    skipped: int = 0
    tail: str = ""

    def add(self, text: str) -> None:
        room = HEAD_CHARACTERS - len(self.head)
        self.head += text[:room]
        rest = self.tail + text[room:]
        self.skipped += max(0, len(rest) - TAIL_CHARACTERS)
        self.tail = rest[-TAIL_CHARACTERS:]

    def __str__(self) -> str:
        return self.head + (f"\n[{self.skipped} characters left out]\n" if self.skipped else "") + self.tail


class Screen:
    """The last rows can be redrawn. Those above them are settled, and kept as an excerpt."""

    def __init__(self) -> None:
        self.was_redrawn = False
        self._settled = Excerpt()
        self._rows = [""]
        self._row = self._column = 0
        self._saved = (0, 0)
        self._unfinished = ""

    def add(self, text: str) -> None:
        text = self._unfinished + text
        unfinished = _UNFINISHED.search(text, max(0, len(text) - _UNFINISHED_CHARACTERS))
        self._unfinished = unfinished[0] if unfinished else ""
        text, position = _COLOUR.sub("", text[: len(text) - len(self._unfinished)]), 0
        for control in _CONTROL.finditer(text) if any(mark in text for mark in "\r\b\x1b") else ():
            self._print(text[position : control.start()])
            self._obey(control[0], control[1] or "", control[2])
            position = control.end()
        self._print(text[position:])

    def skip(self, characters: int) -> None:
        """Count text that was dropped at this point."""
        self._settle_all()
        self._settled.skipped += characters

    def excerpt(self) -> Excerpt:
        whole = replace(self._settled)
        whole.add("\n".join(self._rows) + self._unfinished.removesuffix("\r"))
        return whole

    def _print(self, text: str) -> None:
        line, line_end, rest = text.partition("\n")
        self._overwrite(line)
        while line_end and self._row < len(self._rows) - 1:
            self._row, self._column = self._row + 1, 0
            line, line_end, rest = rest.partition("\n")
            self._overwrite(line)
        if line_end:
            self._rows += rest.rsplit("\n", _ROWS)  # What this leaves in one piece is settled at once.
            self._row, self._column = len(self._rows) - 1, len(self._rows[-1])
        if self._column > _COLUMNS:
            self._settle_all()
        elif (above := len(self._rows) - _ROWS) > 0:
            self._settled.add("\n".join(self._rows[:above]) + "\n")
            self._rows, self._row = self._rows[above:], max(0, self._row - above)

    def _overwrite(self, text: str) -> None:
        row, end = self._rows[self._row], self._column + len(text)
        if text and (text != "\r" or self._column == len(row)):  # That of a CRLF prints over nothing.
            self.was_redrawn |= not text.startswith(row[self._column : end])
            self._rows[self._row] = row[: self._column].ljust(self._column) + text + row[end:]
            self._column = end

    def _obey(self, sequence: str, parameters: str, letter: str | None) -> None:
        first, second = (int(word) if word.isdecimal() else 0 for word in f"{parameters};".split(";")[:2])
        row, column, steps = self._row, self._column, first or 1
        match letter or sequence:
            case "\r":
                column = 0
            case "\b" | "D":
                column -= steps
            case "C":
                column += steps
            case "G":
                column = steps - 1
            case "A" | "F" | "\x1bM":
                row, column = row - steps, 0 if letter == "F" else column
            case "B" | "E":
                row, column = row + steps, 0 if letter == "E" else column
            case "H" | "f":
                row, column = steps - 1, second - 1
            case "s" | "\x1b7":
                self._saved = row, column
            case "u" | "\x1b8":
                row, column = self._saved
            case "K" if first == 1:
                self._erase(row, row + 1, " " * (column + 1) + self._rows[row][column + 1 :])
            case "K":
                self._erase(row, row + 1, "" if first else self._rows[row][:column])
            case "J" if first == 0:
                self._erase(row, len(self._rows), self._rows[row][:column])
            case "J" if first == 2:
                self._erase(0, len(self._rows), "")
        self._row = max(0, min(row, len(self._rows) - 1))
        self._column = max(0, min(column, _COLUMNS))

    def _erase(self, start: int, end: int, rest: str) -> None:
        self.was_redrawn |= "".join(self._rows[start:end]).strip() != rest.strip()
        self._rows[start:end] = [rest]

    def _settle_all(self) -> None:
        self._settled.add("\n".join(self._rows))
        self._rows, self._row, self._column = [""], 0, 0


def without_controls(text: str) -> str:
    return re.sub(_SEQUENCE, "", text)
