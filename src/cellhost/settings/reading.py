"""Reads settings.yaml as people write it. A fault is reported with its key and line."""

import os
import re
import stat
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml
from msgspec import inspect as types

from cellhost.errors import SettingsError, did_you_mean
from cellhost.records.secrets import looks_random
from cellhost.records.settings import FILE_NAME, NOT_KEYS, Settings, source_name

_MAX_BYTES = 5 << 20
_MAX_VALUES = 200_000
_LINE_END = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_ODD_SPACE = "[\xa0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff]"
_MISPLACED_SPACE = f"(?:^|[:,]|^-){_ODD_SPACE}|{_ODD_SPACE}(?:$|#)"
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_text(path: Path) -> str:
    """The file's text, with its line ends and any byte order mark as they are; empty if there is no file."""
    try:
        if not stat.S_ISREG((status := path.stat()).st_mode):  # A link to a device or a pipe would never end.
            raise SettingsError(f"{FILE_NAME} is not a regular file.")
        if status.st_size > _MAX_BYTES:
            raise SettingsError(f"{FILE_NAME} is over {_MAX_BYTES >> 20} MB.")
        return path.read_bytes().decode()
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SettingsError(f"{FILE_NAME}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None
    except OSError as error:
        raise SettingsError(f"{FILE_NAME} can't be read: {error.strerror}.") from None


def compose(text: str) -> yaml.Node | None:
    """The document's tree, whose marks are offsets into `text`."""
    try:
        node: yaml.Node | None = yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        number = mark.line if mark else 0
        lines = [*_LINE_END.split(text), "", ""]
        _refuse_odd_spaces(lines, range(max(number - 1, 0), number + 1))
        problem = _problem(lines[number], error.problem or "")
        raise SettingsError(f"{FILE_NAME}, line {number + 1}: {problem}.") from None
    except yaml.YAMLError as error:
        raise SettingsError(f"{FILE_NAME}: {str(error).splitlines()[0]}. Save it as UTF-8 text.") from None
    if not text.isascii() and re.search(_ODD_SPACE, text.removeprefix("\ufeff")):
        lines = _LINE_END.split(text)
        tokens: Iterable[Any] = yaml.scan(text, _Loader)
        for token in tokens:
            if getattr(token, "plain", False) and re.search(_MISPLACED_SPACE, token.value):
                _refuse_odd_spaces(lines, range(token.start_mark.line, token.end_mark.line + 1))
    return node


def _problem(line: str, complaint: str) -> str:
    if "\t" in re.split(r"\S", line)[0]:
        return "YAML can't be indented with tabs. Use spaces"
    if line.startswith("```"):
        return "this is a Markdown fence. Delete the lines that start with ```"
    return re.sub(r" '[^' ]{4,}'", "", complaint)  # What it quotes may be a token.


def _refuse_odd_spaces(lines: list[str], numbers: range) -> None:
    """Web pages and word processors put them in. To YAML they are letters, and to people they are invisible."""
    for number in numbers:
        if found := re.search(_ODD_SPACE, re.split("(?:^| )#", lines[number].removeprefix("\ufeff"))[0]):
            name = f"{unicodedata.name(found[0]).lower()} (U+{ord(found[0]):04X})"
            raise SettingsError(
                f"{FILE_NAME}, line {number + 1}: there is an invisible {name} here. Delete it, or type a plain space."
            ) from None


def parse(text: str, home: Path) -> Settings:
    node = compose(text)
    if node is None or node.tag == _NULL:
        return Settings(home=home)
    return Settings(home=home, **_Reader().fields(node, types.type_info(Settings), ""))


class _Reader:
    """Walks the YAML tree beside the type that each node should have."""

    def __init__(self) -> None:
        self._constructor = yaml.constructor.SafeConstructor()
        self._budget = _MAX_VALUES

    def fields(self, node: yaml.Node, shape: Any, path: str) -> dict[str, Any]:
        known = {field.name: field.type for field in shape.fields if field.name not in NOT_KEYS}
        values = {}
        for key, (key_node, child) in self._pairs(node, path).items():
            if key not in known:
                hint = did_you_mean(key, known) or f" The keys here are: {', '.join(known)}."
                raise _fault(key_node, path + _shown(key), f"unknown key.{hint}")
            if child.tag != _NULL:
                values[key] = self._value(child, known[key], f"{path}{key}")
        return values

    def _value(self, node: yaml.Node, shape: Any, path: str) -> Any:
        self._budget -= 1
        if self._budget < 0 or path.count(".") > 50:
            raise _fault(node, path[:60], "too many or too deeply nested values. Does an alias repeat itself?")
        match shape:
            case types.Metadata():
                return self._value(node, shape.type, path)
            case types.UnionType():  # Always `X | None`, and a null never gets here.
                return self._value(node, shape.types[0], path)
            case types.StructType():
                return shape.cls(**self.fields(node, shape, f"{path}."))
            case types.DictType():
                return self._entries(node, shape.value_type, path)
            case types.VarTupleType():
                if isinstance(node, yaml.ScalarNode) and ", " in node.value and not node.style:
                    example = "a, b" if path.endswith(".args") else ", ".join(map(_shown, node.value.split(", ")))
                    raise _fault(node, path, f"write a list in brackets: [{example}]")
                items = node.value if isinstance(node, yaml.SequenceNode) else [node]
                return tuple(self._value(item, shape.item_type, path) for item in items if item.tag != _NULL)
            case types.AnyType() if isinstance(node, yaml.MappingNode):
                return self._value(node, types.DictType(types.StrType(), shape), path)
            case types.AnyType() if isinstance(node, yaml.SequenceNode):
                return [self._value(item, shape, f"{path}.{index}") for index, item in enumerate(node.value)]
        if not isinstance(node, yaml.ScalarNode):
            raise _fault(node, path, "expected a single value, not a list or a section.")
        if not isinstance(shape, types.StrType):
            return self._scalar(node, shape, path)
        if "${" in node.value and not path.startswith("mcp_servers."):
            raise _fault(
                node, path, "${NAME} works only under `cells` and `mcp_servers`. For your own folder, write ~."
            )
        if path == "workspace" and os.path.expanduser(node.value).startswith("~"):
            raise _fault(node, path, f"{node.value} names no user. Did you mean ~/{node.value[1:]}?")
        return node.value

    def _entries(self, node: yaml.Node, shape: Any, path: str) -> dict[str, Any]:
        entries = {}
        for key, (key_node, child) in self._pairs(node, f"{path}.").items():
            name = source_name(key) if path in ("cells", "sandbox.grants") else key
            if name in entries:
                raise _fault(key_node, f"{path}.{_shown(key)}", f"{_shown(name)} is already set, by another spelling.")
            entries[name] = self._value(child, shape, f"{path}.{_shown(name)}")
        return entries

    def _scalar(self, node: yaml.ScalarNode, shape: Any, path: str) -> Any:
        try:
            value = self._constructor.construct_object(node)
        except (
            yaml.YAMLError,
            ValueError,
            LookupError,
            AttributeError,
        ):  # The last two come of tags, as in `!!bool x`.
            raise _fault(node, path, "this value can't be read. Put it in quotes.") from None
        if isinstance(shape, types.AnyType):
            if isinstance(value, bool) and node.value in ("NO", "ON"):
                raise _fault(node, path, f"{node.value} may be a word or a switch. Quote it, or write true or false.")
            # YAML 1.1 reads 09:30 as 570, 0755 as 493, +49 as 49 and 2027-01-02 as a date. Nobody means that.
            surprising = type(value) in (int, float) and re.search(r":|^0\d|^\+", node.value)
            return value if isinstance(value, bool | int | float | None) and not surprising else node.value
        kind: Any
        if isinstance(shape, types.BoolType):
            expected, kind = "true or false", bool
        else:
            expected, kind = ("a whole number", int) if isinstance(shape, types.IntType) else ("a number", float)
        bounds = {name: getattr(shape, name, None) for name in ("gt", "ge", "le")}
        try:
            annotation: Any = kind if kind is bool else Annotated[kind, msgspec.Meta(**bounds)]
            return msgspec.convert(value if kind is bool else node.value, annotation, strict=False)
        except msgspec.ValidationError:
            words = {"gt": "above", "ge": "at least", "le": "at most"}
            limits = "".join(f", {words[name]} {bound:,.0f}" for name, bound in bounds.items() if bound is not None)
            raise _fault(node, path, f"expected {expected}{limits}, not {_shown(node.value)!r}.") from None

    def _pairs(self, node: yaml.Node, path: str) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        if node.tag == _NULL:
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise _fault(node, path.rstrip(".") or "the file", "expected `key: value` lines.")
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, child in node.value:
            if key.tag == _MERGE and path.count(".") <= 50:
                for parent in child.value if isinstance(child, yaml.SequenceNode) else [child]:
                    merged = self._pairs(parent, f"{path}<<.") | merged
            elif not isinstance(key, yaml.ScalarNode):
                raise _fault(key, path.rstrip("."), "a key must be a plain word.")
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise _fault(key, path + _shown(key.value), f"already set on line {first}.")
            elif child.tag == _NULL and not key.style and re.search(r"\w[:=]\S", key.value):
                raise _fault(key, path + _shown(key.value), "write a colon and a space between a key and its value.")
            else:
                own[key.value] = (key, child)
        return merged | own


def _shown(text: str) -> str:
    """As much of a key or a value as can't be a token. A slip puts one where something else belongs."""
    if len(text) <= 12 and not looks_random(text, 6) and not re.search("[:=]", text):
        return text
    start = re.split(r"[\s:=]", text[:40])[0]
    if looks_random(start, 6) or len(start) > 32:
        start = ""
    return text if start == text else f"{start}…"


def _fault(node: yaml.Node, path: str, problem: str) -> SettingsError:
    return SettingsError(f"{FILE_NAME}, line {node.start_mark.line + 1}: {path}: {problem}")
