import math
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from cellhost import BaseCell
from cellhost_textkit._columns import Column
from cellhost_textkit._csv_rows import Row, Table, read_table, refusal
from cellhost_textkit._numbers import MARKS, is_a_number, is_missing

_TOTAL = (
    r"(?:grand |sub-? ?)?total[se]?|sum|summe|gesamt(?:summe)?|insgesamt|zwischensumme|totaal|totalt|somme|suma|razem"
    r"|summa|celkem|toplam|összesen|yhteensä|итого|всего|合计|总计|小计|合計|総計|總計|小計|합계|총계"
)
_NAMES_A_TOTAL = re.compile(rf"\b(?:{_TOTAL})\b", re.IGNORECASE)
_IS_A_TOTAL = re.compile(rf"(?:{_TOTAL})\s?[:：]?", re.IGNORECASE)
_IS_AN_AVERAGE = re.compile(r"(?:average|avg|mean|median):?", re.IGNORECASE)
_IS_A_STATISTIC = re.compile(rf"{_IS_AN_AVERAGE.pattern}|(?:min|max|count):?", re.IGNORECASE)
_IS_A_REMARK = re.compile(r"(?:sources?|notes?|quelle|hinweis|fuente|fonte|\w*来源|注)\s?[:：]", re.IGNORECASE)
_LEVELS_OF_TOTALS = (1, 2, 3)
_ROUNDINGS = (0, 1, 2, 15)
_NAMED_LINES = 10


class CsvSummary(BaseCell):
    """Describes the columns of a CSV file. Its `notes` say what was left out or assumed."""

    cell_name = "csv_summary"
    concurrency = 2

    def _cmd_summarise(
        self,
        path: Path,
        delimiter: Literal[",", ";", "\t", "|"] | None = None,
        decimal: Literal[".", ","] | None = None,
        skip_lines: Annotated[int, Meta(ge=0)] | None = None,
        header: bool | None = None,
        leave_out: list[int] | None = None,
        encoding: str = "utf-8-sig",
    ) -> dict[str, Any]:
        """Give each column's type, blanks, distinct values and range. Set an option only when a message asks for it.

        Args:
            path: The file.
            delimiter: What parts the fields.
            decimal: The decimal mark.
            skip_lines: How many lines, such as a title, come before the table.
            header: Whether the table's first row names the columns.
            leave_out: The numbers of all the lines within the table that aren't data, such as totals.
            encoding: The file's encoding, such as cp1252 or utf-16.
        """
        try:
            with path.open(encoding=encoding, newline="") as file:
                return _Summary(read_table(file, delimiter, skip_lines, header), decimal, leave_out).result()
        except (UnicodeError, LookupError):
            raise refusal(f"{path} isn't {encoding} text. Set `encoding`, or save a workbook as CSV.") from None


class _Summary:
    def __init__(self, table: Table, decimal: str | None, leave_out: list[int] | None) -> None:
        self._table = table
        self._decimal = decimal
        self._leave_out = None if leave_out is None else set(leave_out)
        self._counts: list[Counter[str]] = [Counter() for _ in table.names]
        self._rows = 0
        self._first: Row | None = None
        self._last: Row | None = None
        self._notes: list[str] = []
        self._described: tuple[int, list[Column]] = (-1, [])

    def result(self) -> dict[str, Any]:
        self._note_left_out(self._table.titles, "above the table", "skip_lines")
        if self._leave_out is None:
            self._count_data()
        else:
            self._count(row for row in self._table.rows if row.line not in self._leave_out)
        columns = self._columns()
        for column in columns:
            self._explain(column, columns)
        summary = {"rows": self._rows, "columns": [column.summary(self._rows) for column in columns]}
        return summary | ({"notes": self._notes} if self._notes else {})

    def _count(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if len(row.fields) > len(self._counts):
                raise refusal(
                    f"Line {row.line} has more fields than the header. Set `skip_lines` or `delimiter`, or `leave_out`."
                )
            self._rows += 1
            self._first = self._first or row
            if len(row.fields) > 1 or len(self._counts) == 1:  # A lone field may be a remark below a total.
                self._last = row
            for counts, field in zip(self._counts, row.fields, strict=False):
                counts[field] += 1

    def _count_data(self) -> None:
        """Count the rows, but for totals, repeated headers and the remarks at the end."""
        totals: list[Row] = []
        headers: list[Row] = []
        remarks: list[Row] = []
        is_wide = len(self._counts) > 1
        for row in self._table.rows:
            statistic = _IS_A_STATISTIC if totals else _IS_AN_AVERAGE  # Max is also a name.
            if is_wide and row.fields == self._table.names:
                headers.append(row)
            elif is_wide and _may_be_remark(row, follows_one=bool(remarks)):
                remarks.append(row)
            elif _NAMES_A_TOTAL.search("\t".join(row.fields)) or statistic.fullmatch(_label(row)):
                totals.append(row)
            else:
                self._count([*remarks, row])
                remarks.clear()
        self._note_left_out(headers, "repeats the header")
        self._note_left_out(remarks, "below the table")
        others = [row.line for row in headers + remarks]
        ends = [row for row in (self._last, self._first) if row]
        if totals and self._add_up(totals):
            return self._note_left_out(totals, "a total")
        self._check_labels(totals, others)
        self._count(totals)
        for row in ends:
            self._check_sum(row, others)

    def _add_up(self, rows: list[Row]) -> bool:
        """A word proves nothing, since Total is also a company."""
        numeric = {place: column for place, column in enumerate(self._columns()) if column.readings}
        sums = [row for row in rows if not _IS_A_STATISTIC.fullmatch(_label(row))]
        for place, column in numeric.items():
            given = math.fsum(column.value_of(_field(row, place)) or 0 for row in sums)
            if given and any(math.isclose(given, level * column.total, rel_tol=1e-4) for level in _LEVELS_OF_TOTALS):
                return True
        return False

    def _check_labels(self, rows: list[Row], others: list[int]) -> None:
        """Within the table only the bare word suggests a total. Below it, so does any label with that word."""
        end = self._last.line if self._last else math.inf
        labelled = [row for row in rows if _IS_A_TOTAL.fullmatch(_label(row)) or (row.line > end and _is_labelled(row))]
        if labelled and any(column.readings for column in self._columns()):
            lines = [row.line for row in labelled[:1000]]
            raise refusal(
                f"Line {lines[0]} is labelled {_label(labelled[0])!r}, but isn't the sum of the other rows. "
                f"Set `leave_out` to {sorted(lines + others)} if it is a total, or to {sorted(others)} if it is data."
            )

    def _check_sum(self, row: Row, others: list[int]) -> None:
        """A total at either end of the table may have no label, or one in any language. It may be rounded."""
        columns = self._columns()
        for place, column in enumerate(columns):
            value = column.value_of(_field(row, place))
            if not value or len(column.present) < 3:
                continue
            rest = column.total - value
            is_sum = any(math.isclose(value, round(rest, digits), rel_tol=1e-9) for digits in _ROUNDINGS)
            if is_sum and (self._rows > 3 or not row.fields[0]):  # 1, 2 and 3 prove nothing.
                raise refusal(
                    f"Line {row.line} may be a total, since its {column.name!r} is the sum of the other rows. "
                    f"Set `leave_out` to {sorted([row.line, *others])} if it is, or to {sorted(others)} if it is data."
                )

    def _columns(self) -> list[Column]:
        if self._described[0] != self._rows:
            self._described = self._rows, self._describe()
        return self._described[1]

    def _describe(self) -> list[Column]:
        marks = (self._decimal,) if self._decimal else MARKS
        columns = [Column(name, counts, marks) for name, counts in zip(self._table.names, self._counts, strict=True)]
        proven = {mark for column in columns if len(column.readings) == 1 for mark in column.readings}
        for column in columns:
            if value := column.ambiguous_value:
                mark = self._mark_for(column, value, proven)
                column.readings = {mark: column.readings[mark]}
        return columns

    def _mark_for(self, column: Column, value: str, proven: set[str]) -> str:
        if len(proven) == 1:
            [mark] = proven
        elif self._table.delimiter == "," and "." in value and not proven:
            mark = "."
        else:
            point, comma = (f"{column.value_of(value, mark):g}" for mark in MARKS)
            raise refusal(
                f"In the column {column.name!r}, {value} is {point} with a decimal point and {comma} with a decimal "
                "comma. Set `decimal`."
            )
        note = f"In {column.name!r}, {value} was read as {column.value_of(value, mark):g}. `decimal` changes that."
        self._notes += [note] * (note not in self._notes)
        return mark

    def _explain(self, column: Column, columns: list[Column]) -> None:
        """Say why a column of numbers has no figures, or fewer values than it seems to."""
        if outliers := column.outliers:
            if self._leave_out is None and self._first and _is_second_header(self._first, columns):
                raise refusal(
                    f"Line {self._first.line} has text, such as {outliers[0][:40]!r}, above numbers."
                    f" Set `skip_lines` to {self._first.line - 1} if it is the header, or `leave_out` to "
                    f"[{self._first.line}] if it holds units, or to [] if it is data."
                )
            self._notes.append(f"{column.name!r} is mostly numbers, but is text because of {_some(outliers)}.")
        elif not column.readings and column.present and all(map(is_a_number, column.present)):
            self._notes.append(
                f"{column.name!r} is text, since its units or decimal marks differ: {_some(column.present)}."
            )
        elif column.readings and (missing := [text for text in column.counts if text and is_missing(text)]):
            self._notes.append(f"In {column.name!r}, {_some(missing)} counted as blank.")
        elif alike := column.lookalikes():
            self._notes.append(f"In {column.name!r}, values as alike as {_some(alike)} count as distinct.")

    def _note_left_out(self, rows: list[Row], reason: str, option: str = "leave_out") -> None:
        if rows:
            lines = ", ".join(str(row.line) for row in rows[:_NAMED_LINES])
            more = f" and {len(rows) - _NAMED_LINES} more" if len(rows) > _NAMED_LINES else ""
            self._notes.append(
                f"Left out line {lines}{more} ({reason}: {_label(rows[0])[:60]!r}). `{option}` changes that."
            )


def _is_second_header(row: Row, columns: list[Column]) -> bool:
    """Whether it alone spoils the columns of numbers, and has a number in none of them."""
    pairs = [(column, _field(row, place)) for place, column in enumerate(columns)]
    spoilt = [column.outliers == [field] and column.counts[field] == 1 for column, field in pairs if column.outliers]
    return all(spoilt) and not any(column.value_of(field) is not None for column, field in pairs)


def _may_be_remark(row: Row, follows_one: bool) -> bool:
    """A comma parts one such as "Source: the shop, 2024" into fields."""
    return (len(row.fields) == 1 and (row.stands_apart or follows_one)) or bool(_IS_A_REMARK.match(row.fields[0]))


def _is_labelled(row: Row) -> bool:
    return bool(_NAMES_A_TOTAL.search(_label(row)) or _IS_A_STATISTIC.fullmatch(_label(row)))


def _some(texts: list[str]) -> str:
    return ", ".join(repr(text[:40]) for text in texts[:3]) + (f" and {len(texts) - 3} more" if len(texts) > 3 else "")


def _label(row: Row) -> str:
    return next(filter(None, row.fields))


def _field(row: Row, place: int) -> str:
    return row.fields[place] if place < len(row.fields) else ""
