"""Jupyter notebooks, which `file` shows and edits as their cells."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from cellhost import CallError

from .editing import StoredText, replaced

_Lines = str | list[str]
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_EMBEDDED = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{1000,}+")
_TEXT_TYPES = ("text/plain", "text/markdown")
_BETWEEN_CELLS = "\0"


class _Output(msgspec.Struct):
    text: _Lines = ""
    data: dict[str, Any] = {}
    traceback: list[str] = []
    ename: str = ""
    evalue: str = ""


class _Cell(msgspec.Struct):
    cell_type: str
    source: _Lines = ""
    outputs: list[_Output] = []
    attachments: dict[str, msgspec.Raw] | None = None


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def as_text(content: bytes) -> str | None:
    """Each cell's source and the text of its outputs. None if it isn't a notebook."""
    cells = _cells(content)
    if cells is None:
        return None
    text = "".join(part for found in enumerate(cells, 1) for part in _shown(*found))
    return _EMBEDDED.sub(lambda data: f"[{len(data[0]):,} characters aren't shown]", text)


def is_notebook(content: bytes) -> bool:
    return _cells(content) is not None


def edited(before: bytes, old: str, new: str, replace_all: bool, max_size: int) -> tuple[bytes, int, bool]:
    """The notebook with `old` replaced in its cells' sources, how many times, and whether its JSON kept its layout."""
    stored = StoredText.of(before, "")
    notebook = json.loads(stored.text)
    sources = [_joined(cell.get("source", "")) for cell in notebook["cells"]]
    if any(_BETWEEN_CELLS in text for text in (old, new, *sources)):
        raise CallError("invalid_arguments", "A cell can't hold a null character. Set `encoding` to edit the JSON.")
    try:
        text, count = replaced(_BETWEEN_CELLS.join(sources), old, new, replace_all, max_size)
    except CallError as error:
        hint = "In a notebook, only the cells' sources count. To edit its JSON, set `encoding` to utf-8."
        raise CallError(error.error_type, f"{re.sub(r' [(]lines .*?[)]', '', str(error))} {hint}") from None
    kept_layout = _dumped(notebook, stored.text) == stored.text
    for cell, was, source in zip(notebook["cells"], sources, text.split(_BETWEEN_CELLS), strict=False):
        if source != was:
            cell["source"] = source if isinstance(cell.get("source"), str) else source.splitlines(keepends=True)
    return stored.encoded(_dumped(notebook, stored.text)), count, kept_layout


def _dumped(notebook: object, like: str) -> str:
    first_break = re.match(r"\{(\r?\n)([ \t]*)", like)
    line_end, indent = first_break.groups() if first_break else ("\n", None)
    separators = None if first_break or '": ' in like[:100] else (",", ":")
    is_escaped = like.isascii() and re.search(r"\\u(?!00[01])", like) is not None
    text = json.dumps(notebook, indent=indent, separators=separators, ensure_ascii=is_escaped)
    return text.replace("\n", line_end) + like[len(like.rstrip()) :]


def _cells(content: bytes) -> list[_Cell] | None:
    try:
        return msgspec.json.decode(content.decode("utf-8-sig"), type=_Notebook).cells
    except (ValueError, RecursionError):
        return None


def _shown(number: int, cell: _Cell) -> Iterator[str]:
    yield f"[Cell {number}: {cell.cell_type}]\n{_ended(_joined(cell.source))}"
    yield from (f"[The attachment {name} isn't shown]\n" for name in cell.attachments or {})
    for output in cell.outputs:
        error = "\n".join(output.traceback) or (output.ename and f"{output.ename}: {output.evalue}")
        texts = [_joined(output.text), error, *(_joined(output.data.get(kind, "")) for kind in _TEXT_TYPES)]
        others = ", ".join(kind for kind in output.data if kind not in _TEXT_TYPES)
        heading = f"[Output; its {others} isn't shown]\n" if others else "[Output]\n"
        yield heading + "".join(_ended(_COLOUR.sub("", text)) for text in texts)


def _joined(lines: object) -> str:
    return "".join(map(str, lines)) if isinstance(lines, list) else str(lines)


def _ended(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"
