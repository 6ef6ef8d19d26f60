import csv
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any, Literal

from cellhost import BaseCell, CallError

_DELIMITERS = (",", ";", "\t", "|")
_NUMBER = {mark: re.compile(rf"[+-]?(0|[1-9]\d*)?(\{mark}\d+)?(?<=\d)([eE][+-]?\d{{1,2}})?") for mark in ".,"}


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
                return _summarise(
                    (line for number, line in enumerate(file) if number >= skip_lines), delimiter, decimal
                )
        except UnicodeError:
            raise CallError("invalid_arguments", f"{path} isn't {encoding} text. Set `encoding`.") from None


def _summarise(lines: Iterator[str], delimiter: str | None, decimal: str) -> dict[str, Any]:
    lines = dropwhile(lambda line: not line.strip(), lines)
    first = next(lines, "")
    delimiter = delimiter or max(_DELIMITERS, key=lambda mark: len(next(csv.reader([first], delimiter=mark), [])))
    reader = csv.reader(chain([first], lines), delimiter=delimiter, skipinitialspace=True)
    rows = (fields for row in reader if any(fields := [field.strip() for field in row]))
    names = next(rows, [])
    while names and not names[-1]:
        names.pop()
    columns: list[Counter[str]] = [Counter() for _ in names]
    count = 0
    for row in rows:
        if any(row[len(names) :]):
            message = f"Line {reader.line_num} has more fields than the first row. Set `skip_lines` or `delimiter`."
            raise CallError("invalid_arguments", message)
        count += 1
        for column, field in zip(columns, row, strict=False):
            column[field] += 1
    summaries = [_column(name, column, count, decimal) for name, column in zip(names, columns, strict=True)]
    return {"rows": count, "columns": summaries}


def _column(name: str, values: Counter[str], rows: int, decimal: str) -> dict[str, Any]:
    del values[""]
    summary = {"name": name, "blank": rows - values.total(), "distinct": len(values)}
    if not values or not all(map(_NUMBER[decimal].fullmatch, values)):
        return summary | {"type": "text", "most_common": dict(values.most_common(3))}
    numbers = [(float(text.replace(",", ".")), times) for text, times in values.items()]
    mean = math.fsum(number * times for number, times in numbers) / values.total()
    return summary | {"type": "number", "min": min(numbers)[0], "max": max(numbers)[0], "mean": mean}
