"""Writes an HTML table as a Markdown one, with each value under its own heading."""

import re
from collections.abc import Callable

from lxml.html import HtmlElement

_ORDER = {"thead": 0, "tfoot": 2}
_MAX_SPAN = 1000
_REPEATED_CHARACTERS = 100
_NUMBER = re.compile(r"\s*(-?[0-9]{1,9})")
_LAYOUT = ("table", "pre", "h1", "h2", "blockquote")


def holds_data(table: HtmlElement) -> bool:
    """Any other table lays out a page, and its cells read best as paragraphs."""
    if table.get("role") in ("presentation", "none") or next(table.iterdescendants(*_LAYOUT), None) is not None:
        return False
    rows = list(table.iter("tr"))
    cells = [list(row.iterchildren("td", "th")) for row in rows]
    in_cells = sum(_letters(cell) for row in [*cells, table.findall("caption")] for cell in row)
    # Text that careless markup leaves between the cells has no place in a grid.
    return len(rows) > 1 and max(map(len, cells)) > 1 and in_cells == _letters(table)


def lines(table: HtmlElement, text_of: Callable[[HtmlElement], str]) -> list[str]:
    """A cell that spans rows or columns stands in each of them."""
    written = [text_of(caption) for caption in table.findall("caption")]
    rows: list[list[str]] = []
    from_above: dict[int, tuple[str, int]] = {}
    """By column, the text of a spanning cell and the last row that it reaches."""
    elements = sorted(table.iter("tr"), key=lambda row: _ORDER.get(str(next(row.iterancestors()).tag), 1))
    for number, element in enumerate(elements):
        from_above = {column: span for column, span in from_above.items() if span[1] >= number}
        row = {column: text for column, (text, _) in from_above.items()}
        column = 0
        for cell in element.iterchildren("td", "th"):
            text = "<br>".join(filter(None, text_of(cell).split("\n"))).replace("|", r"\|")
            repeat = text if len(text) <= _REPEATED_CHARACTERS else "(the same)"
            last_row = number + _span(cell, "rowspan") - 1
            for _ in range(_span(cell, "colspan")):
                while column in row:
                    column += 1
                row[column], text = text, repeat
                if last_row > number:
                    from_above[column] = repeat, last_row
        if row:
            rows.append([row.get(column, "") for column in range(max(row) + 1)])
    if rows and elements[0].xpath("th or parent::thead"):
        rows[0] += [""] * (max(map(len, rows)) - len(rows[0]))
        rows.insert(1, ["---"] * len(rows[0]))
    return written + [f"| {' | '.join(row)} |" for row in rows]


def whole_number(attribute: str | None, default: int) -> int:
    return int(match[1]) if attribute and (match := _NUMBER.match(attribute)) else default


def _span(cell: HtmlElement, name: str) -> int:
    return min(max(whole_number(cell.get(name), 1), 1), _MAX_SPAN)


def _letters(element: HtmlElement) -> int:
    return len("".join(element.text_content().split()))
