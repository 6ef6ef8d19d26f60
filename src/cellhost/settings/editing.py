"""Changes settings.yaml by splicing its text, so that comments, order and line ends stay as they were."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

from cellhost.errors import SettingsError
from cellhost.records.settings import FILE_NAME, STATE_FOLDER, Settings, source_name
from cellhost.settings import trust
from cellhost.settings.reading import compose, parse, read_text
from cellhost.system.files import write_atomically
from cellhost.system.private_files import private_lock

_BOM = "\ufeff"
_PLAIN = re.compile(r"(?!(?:true|false|yes|no|on|off|null|y|n)\Z)[^\W\d][\w./-]*\Z", re.IGNORECASE)
_Pair = tuple[yaml.Node, yaml.Node]


def edit_settings(home: Path, change: Callable[["SettingsEditor"], object]) -> None:
    """Apply `change` to the file as it is now. Other hosts wait their turn, and a bad file is left alone."""
    try:
        with private_lock(home / STATE_FOLDER / "settings.lock"):
            while True:
                with contextlib.suppress(_SavedMeanwhileError):
                    return _edit(home, change)
    except OSError as error:
        raise SettingsError(f"{FILE_NAME} can't be changed: {error.strerror}.") from None


class _SavedMeanwhileError(Exception):
    """A person's editor takes no lock."""


def _edit(home: Path, change: Callable[["SettingsEditor"], object]) -> None:
    before = read_text(path := home / FILE_NAME)
    editor = SettingsEditor(before, home)
    original = editor.settings
    change(editor)
    if editor.text == before:
        return
    if path.exists() and not os.access(path, os.W_OK):
        raise SettingsError(f"{FILE_NAME} is read-only.")

    def check_unchanged() -> None:
        if read_text(path) != before:
            raise _SavedMeanwhileError

    check_unchanged()
    trust.keep_trusting(original, editor.settings)
    write_atomically(path, editor.text.encode(), last_check=check_unchanged)


class SettingsEditor:
    """The text of settings.yaml under change. `settings` is what it means at each moment."""

    def __init__(self, text: str, home: Path) -> None:
        self._bom = _BOM if text.startswith(_BOM) else ""
        self._body = text.removeprefix(_BOM)
        self._newline = match[0] if (match := re.search(r"\r\n|\n|\r", text)) else "\n"
        self.settings: Settings = parse(self._body, home)

    @property
    def text(self) -> str:
        return self._bom + self._body

    def set(self, keys: Sequence[str], value: Any) -> None:
        """Give a key a value, adding the sections above it as needed."""
        found = self._find(keys)
        if len(found) == len(keys):
            return self._replace(found, value)
        missing = keys[len(found) :]
        for key in reversed(missing):
            value = {key: value}
        section = found[-1][1] if found else compose(self._body)
        if isinstance(section, yaml.MappingNode) and section.flow_style:
            at = section.start_mark.index + 1
            self._splice([(at, at, _flow(value)[1:-1] + (", " if section.value else ""))])
        elif isinstance(section, yaml.MappingNode) and found:
            at = self._line_end(_last_leaf(section))
            self._splice([(at, at, self._block(value, section.value[0][0].start_mark.column))])
        elif found:
            self._replace(found, value)
        else:
            indent = section.start_mark.column if isinstance(section, yaml.MappingNode) else 0
            at = match.start() if (match := re.search(r"(?m)^\.\.\.\s*\Z", self._body)) else len(self._body)
            lines = self._block(value, indent) + self._newline
            at_line_start = at == 0 or self._body[at - 1] in "\r\n"
            self._splice([(at, at, lines.removeprefix(self._newline) if at_line_start else lines)])

    def update_list(self, keys: Sequence[str], add: Sequence[str] = (), remove: Sequence[str] = ()) -> None:
        """Append to a list and remove from it, leaving the lines of its other items untouched."""
        found = self._find(keys)
        node = found[-1][1] if len(found) == len(keys) else None
        nodes = node.value if isinstance(node, yaml.SequenceNode) else [node] if node and node.value else []
        items = [item for item in nodes if not item.tag.endswith(":null")]
        present, unwanted = {item.value for item in items}, {*remove}
        added = [name for name in dict.fromkeys(add) if name not in present]
        if not added and present.isdisjoint(unwanted):
            return None
        if not isinstance(node, yaml.SequenceNode) or (node.flow_style and "#" not in self._span(node)):
            return self.set(keys, [item.value for item in items if item.value not in unwanted] + added)
        edits = [self._removal(item, bool(node.flow_style)) for item in items if item.value in unwanted]
        if node.flow_style:
            at = node.start_mark.index + 1
            edits.append((at, at, "".join(f"{_flow(name)}, " for name in added)))
        else:
            at = self._line_end(nodes[-1])
            edits.append((at, at, self._block(added, node.start_mark.column)))
        self._splice(edits)

    def _find(self, keys: Sequence[str]) -> list[_Pair]:
        """The key and value nodes along a path, as far as it exists."""
        found: list[_Pair] = []
        node = compose(self._body)
        for key in keys:
            pairs = node.value if isinstance(node, yaml.MappingNode) else []
            pair = next((pair for pair in pairs if key in (pair[0].value, source_name(str(pair[0].value)))), None)
            if not pair and any(other.tag.endswith(":merge") for other, _ in pairs):
                raise SettingsError(f"{FILE_NAME}: `{key}` may come from an anchor, so change it by hand.")
            if not pair:
                break
            node = pair[1]
            if node.start_mark.index < pair[0].start_mark.index or self._span(node).startswith("&"):
                raise SettingsError(f"{FILE_NAME}: `{key}` is shared through an anchor, so change it by hand.")
            found.append(pair)
        return found

    def _replace(self, found: list[_Pair], value: Any) -> None:
        key, old = found[-1]
        section = found[-2][1] if len(found) > 1 else compose(self._body)
        after_colon = self._body.index(":", key.end_mark.index) + 1
        in_block = isinstance(section, yaml.MappingNode) and not section.flow_style
        empty = not old.value or old.tag.endswith(":null")
        end = _last_leaf(old).end_mark.index if self._span(old) else after_colon
        if empty and in_block and isinstance(value, dict | list) and value:
            line_end = self._line_end(old if self._span(old) else key)
            lines = self._block(value, key.start_mark.column + 2)
            return self._splice([(after_colon, end, ""), (line_end, line_end, lines)])
        self._splice([(after_colon, end, f" {_flow(value)}")])

    def _removal(self, item: yaml.Node, in_flow: bool) -> tuple[int, int, str]:
        start, end = item.start_mark.index, item.end_mark.index
        if in_flow:
            comma = re.compile(r"\s*,").match(self._body, end)
            return start, comma.end() if comma else end, ""
        line_start = start - item.start_mark.column
        if self._body[end : self._line_end(item)].strip():  # The item's comment outlives it.
            return self._body.index("-", line_start), self._body.index("#", end), ""
        return line_start - (2 if self._body.endswith("\r\n", 0, line_start) else 1), self._line_end(item), ""

    def _span(self, node: yaml.Node) -> str:
        return self._body[node.start_mark.index : node.end_mark.index]

    def _line_end(self, node: yaml.Node) -> int:
        match = re.compile(r"[\r\n]").search(self._body, node.start_mark.index + len(self._span(node).rstrip()))
        return match.start() if match else len(self._body)

    def _block(self, value: Any, indent: int) -> str:
        """Lines in block style, each led by a line end."""
        start = self._newline + " " * indent
        if isinstance(value, list):
            return "".join(f"{start}- {_flow(item)}" for item in value)
        return "".join(
            f"{start}{_flow(key)}:"
            + (self._block(item, indent + 2) if isinstance(item, dict | list) and item else f" {_flow(item)}")
            for key, item in value.items()
        )

    def _splice(self, edits: list[tuple[int, int, str]]) -> None:
        pieces, position = [], 0
        for start, end, text in sorted(edits):
            pieces += [self._body[position:start], text]
            position = end
        body = "".join(pieces) + self._body[position:]
        self.settings = parse(body, self.settings.home)
        self._body = body


def _last_leaf(node: yaml.Node) -> yaml.Node:
    """The node whose end is the end of this one's text. A block's own end lies past trailing comments."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        return _last_leaf(node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1])
    return node


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if not isinstance(value, str):
        return yaml.safe_dump(value).split()[0]
    if _PLAIN.match(value):
        return value
    return yaml.safe_dump(value, default_style='"', allow_unicode=True, width=math.inf).strip()
