"""What one column of a table holds."""

import math
from collections import Counter
from functools import cached_property
from typing import Any
from unicodedata import normalize

from cellhost_textkit._numbers import MARKS, Reading, is_a_number, is_missing, read_number, read_numbers

_SAMPLE = 1000


class Column:
    """`readings` has the column's numbers for each decimal mark with which all of its values are numbers."""

    def __init__(self, name: str, counts: Counter[str], marks: tuple[str, ...] = MARKS) -> None:
        self.name = name
        self.counts = counts
        self.present = [text for text in counts if text and not is_missing(text)]
        self.readings = {mark: reading for mark in marks if (reading := read_numbers(self.present, mark))}

    @property
    def ambiguous_value(self) -> str | None:
        """One such as 1.300, if each mark fits the column and they disagree."""
        if len(self.readings) < len(MARKS):
            return None
        point, comma = (reading.values for reading in self.readings.values())
        return next((text for text, one, other in zip(self.present, point, comma, strict=True) if one != other), None)

    @property
    def reading(self) -> Reading:
        return next(iter(self.readings.values()))

    def value_of(self, text: str, mark: str | None = None) -> float | None:
        """Any text as a number, read as the column's own are unless a mark is given."""
        marks = [mark] if mark else self.readings
        return next((number.value for mark in marks if (number := read_number(text, mark))), None)

    @cached_property
    def total(self) -> float:
        return math.fsum(
            value * self.counts[text] for text, value in zip(self.present, self.reading.values, strict=True)
        )

    @cached_property
    def outliers(self) -> list[str]:
        """The values that keep a column of mostly numbers from being one."""
        if self.readings or 2 * sum(map(is_a_number, start := self.present[:_SAMPLE])) < len(start):
            return []
        others = min(([text for text in self.present if not read_number(text, mark)] for mark in MARKS), key=len)
        return [] if any(text.isdigit() for text in others) else others  # Leading zeros make it a column of codes.

    def lookalikes(self) -> list[str]:
        """The first two values that differ only in capitals, width or a final point."""
        seen: dict[str, str] = {}
        for text in () if self.readings else self.present:
            if (other := seen.setdefault(normalize("NFKC", text).casefold().rstrip("."), text)) != text:
                return [other, text]
        return []

    def summary(self, rows: int) -> dict[str, Any]:
        if not self.readings:
            counts = self.counts - Counter({"": rows})
            summary = {"name": self.name, "blank": rows - counts.total(), "distinct": len(counts), "type": "text"}
            return summary | {"most_common": dict(counts.most_common(3))}
        (values, unit), count = self.reading, sum(map(self.counts.__getitem__, self.present))
        summary = {"name": self.name, "blank": rows - count, "distinct": len(set(values)), "type": "number"}
        figures = {"min": min(values), "max": max(values), "mean": self.total / count}
        return summary | figures | ({"unit": unit} if unit else {})
