import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from cellhost import BaseCell, CallError

_DELIMITERS = (",", ";", "\t", "|")
_NUMBER = {mark: re.compile(rf"[+-]?(0|[1-9]\d{{0,99}})?(\{mark}\d+)?(?<=\d)([eE][+-]?\d{{1,2}})?") for mark in ".,"}


class CsvSummary(BaseCell):
    """Describes the columns of a CSV file."""

    cell_name = "csv_summary"
    concurrency = 2

    def _cmd_summarise(
        self,
        path: Path,
        delimiter: Literal[",", ";", "\t", "|"] | None = None,
        decimal: Literal[".", ","] = ".",
        skip_lines: int = 0,
        encoding: str = "utf-8-sig",
    ) -> dict[str, Any]:
        """Give each column's type, blanks, distinct values and range.

        Args:
            path: The file, whose first row names the columns.
            delimiter: What parts the fields. By default it is read from the first row.
            decimal: The decimal mark.
            skip_lines: How many lines, such as a title, come before the first row.
            encoding: The file's encoding, such as cp1252 or utf-16.
        """
        try:
            with path.open(encoding=encoding, newline="") as file:
                return _summarise(_rows(file, delimiter, skip_lines), decimal)
        except (UnicodeError, LookupError):
            raise CallError("invalid_arguments", f"{path} isn't {encoding} text. Set `encoding`.") from None


def _rows(file: Iterable[str], delimiter: str | None, skip_lines: int) -> Iterator[tuple[int, list[str]]]:
    """The rows that aren't blank, each with its line's number."""
    lines = iter(file)
    before, first = next(((n, line) for n, line in enumerate(lines) if n >= skip_lines and line.strip()), (0, ""))
    first = first.removeprefix("\ufeff")
    reader = csv.reader(
        chain([first], lines, ["\n"]), delimiter=delimiter or _delimiter_of(first), skipinitialspace=True
    )
    row: list[str] = []
    for row in reader:
        if any(fields := [field.strip() for field in row]):
            yield before + reader.line_num, fields
    if row:  # The blank line that was added at the end has become part of a field.
        raise CallError("invalid_arguments", f"A quote is never closed, before {row[-1][:40]!r}. Mend the file.")


def _delimiter_of(header: str) -> str:
    counts = Counter({mark: len(next(csv.reader([header], delimiter=mark), [])) for mark in _DELIMITERS})
    (best, most), (second, as_many) = counts.most_common(2)
    if most == as_many > 1:
        raise CallError(
            "invalid_arguments", f"The first row could be parted by {best!r} or {second!r}. Set `delimiter`."
        )
    return best


def _summarise(rows: Iterator[tuple[int, list[str]]], decimal: str) -> dict[str, Any]:
    _, names = next(rows, (0, []))
    while names and not names[-1]:
        names.pop()
    columns: list[Counter[str]] = [Counter() for _ in names]
    count = 0
    for line, row in rows:
        if any(row[len(names) :]):
            message = f"Line {line} has more fields than the first row. Set `skip_lines` or `delimiter`."
            raise CallError("invalid_arguments", message)
        count += 1
        for column, field in zip(columns, row, strict=False):
            column[field] += 1
    summaries = [_column(name, column, count, decimal) for name, column in zip(names, columns, strict=True)]
    return {"rows": count, "columns": summaries}


def _number(text: str) -> float:
    """A whole number stays one, since a float would round a long id."""
    return int(text) if text.lstrip("+-").isdigit() else float(text.replace(",", "."))


def _column(name: str, values: Counter[str], rows: int, decimal: str) -> dict[str, Any]:
    del values[""]
    summary = {"name": name, "blank": rows - values.total(), "distinct": len(values)}
    if not values or not all(map(_NUMBER[decimal].fullmatch, values)):
        return summary | {"type": "text", "most_common": dict(values.most_common(3))}
    numbers = [(_number(text), times) for text, times in values.items()]
    mean = math.fsum(number * times for number, times in numbers) / values.total()
    return summary | {"type": "number", "min": min(numbers)[0], "max": max(numbers)[0], "mean": mean}
