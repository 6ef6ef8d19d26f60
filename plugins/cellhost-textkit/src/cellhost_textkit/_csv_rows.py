"""Finds the table in a CSV file: its delimiter, its header and its rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple
from unicodedata import normalize

from cellhost import CallError

_DELIMITERS = (",", ";", "\t", "|")
_SAMPLE_LINES = 100
_LONGEST_FIELD = 1 << 26
_YEAR = re.compile(r"(19|20)\d\d")
_FIGURE = re.compile(r"[+-]?\d+([.,]\d+)?")


class Row(NamedTuple):
    line: int
    fields: list[str]
    """Without the blank ones at the end."""
    stands_apart: bool
    """Whether it follows a blank line, or has no delimiter at all."""


class Table(NamedTuple):
    delimiter: str
    titles: list[Row]
    names: list[str]
    rows: Iterator[Row]


def refusal(message: str) -> CallError:
    return CallError("invalid_arguments", message)


def read_table(file: Iterable[str], delimiter: str | None, skip_lines: int | None, header: bool | None) -> Table:
    """An option that is None is worked out from the first lines."""
    csv.field_size_limit(_LONGEST_FIELD)
    lines = islice(file, skip_lines or 0, None)
    sample = [line.removeprefix("\ufeff") for line in islice(lines, _SAMPLE_LINES)]
    if any("\0" in line for line in sample):
        raise refusal("The file holds NUL characters, so it is binary, damaged or UTF-16. For UTF-16, set `encoding`.")
    delimiter = delimiter or _delimiter_of(sample)
    rows = _rows(chain(sample, lines), delimiter, skip_lines or 0)
    first = list(islice(rows, _SAMPLE_LINES))
    titles = _titles(first) if skip_lines is None else []
    first = first[len(titles) :]
    if header is False:
        names = [f"column {number + 1}" for number in range(max((len(row.fields) for row in first), default=0))]
    else:
        if first and header is None:
            _check_is_header(first[0])
        names = first.pop(0).fields if first else []
    return Table(delimiter, titles, names, chain(first, rows))


def _rows(lines: Iterable[str], delimiter: str, skipped: int) -> Iterator[Row]:
    """The rows that aren't blank."""
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in chain(lines, ["\n"]):  # A quote that the last line leaves open swallows this one.
            taken.append(line)
            yield normalize("NFC", line)

    number, after_blank = skipped + 1, False
    for row in csv.reader(taking(), delimiter=delimiter, skipinitialspace=True):
        if len(taken) > 1:
            _check_quotes(taken, delimiter, number)
        fields = [field.strip() for field in row]
        while fields and not fields[-1]:
            fields.pop()
        if fields:
            yield Row(number, fields, after_blank or len(row) == 1)
        number, after_blank = number + len(taken), not fields
        taken.clear()


def _check_quotes(lines: list[str], delimiter: str, number: int) -> None:
    """A stray quote would join all the rows up to the next one."""
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        raise refusal(f"A quote on line {number} is never closed. Correct the file.") from None


def _usual_width(widths: Iterable[int]) -> tuple[int, int]:
    """How many rows have the commonest number of fields, and that number."""
    return max(((rows, width) for width, rows in Counter(widths).items()), default=(0, 0))


def _delimiter_of(sample: list[str]) -> str:
    """The one that parts the most rows alike."""
    scores: Counter[str] = Counter()
    for mark in _DELIMITERS:
        widths = [len(row) for row in csv.reader(sample, delimiter=mark, skipinitialspace=True)]
        scores[mark] = _usual_width(width for width in widths if width > 1)[0]
    (best, most), (second, as_many) = scores.most_common(2)
    if most == as_many > 0:
        raise refusal(f"The rows could be parted by {best!r} or {second!r}. Set `delimiter`.")
    return best


def _titles(rows: list[Row]) -> list[Row]:
    """The rows at the top that are much narrower than the table."""
    _, width = _usual_width(len(row.fields) for row in rows)
    for index, row in enumerate(rows):
        if len(row.fields) >= width or sum(map(bool, row.fields)) > max(1, width // 2):
            return rows[:index]
    return []


def _check_is_header(row: Row) -> None:
    if figures := [name for name in row.fields if _FIGURE.fullmatch(name) and not _YEAR.fullmatch(name)]:
        raise refusal(
            f"Line {row.line} would be the header, but it holds the number {figures[0]}. Set `header` to false if the "
            "file has none, or to true if that is a name. Otherwise set `skip_lines` or `delimiter`."
        )
