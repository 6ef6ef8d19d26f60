"""What a file's syntax tree says about it. None of its code runs."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import decode_source

import msgspec

from cellhost.cell import BaseCell
from cellhost.discovery.header import OPENING, requirements_of
from cellhost.worker.importer import PACKAGE, is_helper_name

_BASE_NAMES = {"BaseCell", "ICell"}
_ESCAPE = re.compile(r"""\\(?:(?P<valid>[\n\\'"abfnrtvx])|N\{[\w -]+\}|u[0-9a-fA-F]{4}|(?![uU]))""")


class Outline(msgspec.Struct, frozen=True, array_like=True):
    siblings: tuple[str, ...] = ()
    """The files and folders beside the cell that it imports."""
    has_cell: bool = False
    """It has a class that inherits straight from BaseCell or has a command."""
    has_subclass: bool = False
    """It has a class with some base, which may be a helper's cell."""
    requirements: tuple[str, ...] = ()
    error: str | None = None


@lru_cache(128)  # Each host of a process, and each of a model's changes, reads the same few files.
def outline(path: str, content: bytes) -> Outline:
    """Outline the file at `path`, which is relative to the components folder."""
    if b"\0" in content:
        return Outline(error="line 1: it has null bytes, as UTF-16 does. Save the file as UTF-8.")
    try:
        text = decode_source(content)
        tree = ast.parse(_ESCAPE.sub(_without_warning, text))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        return Outline(error=f"line {line}: it isn't valid {error.encoding}. Save the file as UTF-8.")
    except SyntaxError as error:
        hint = " Save the file as UTF-8." if "encoding" in error.msg else ""
        return Outline(error=f"line {error.lineno or 1}: {type(error).__name__}: {error.msg}.{hint}")
    except (RecursionError, MemoryError, LookupError, ValueError) as error:
        return Outline(error=f"line 1: Python can't parse it: {error or 'it is too deeply nested'}.")
    try:
        requirements = requirements_of(text) if OPENING in text else ()
    except ValueError as error:
        return Outline(error=str(error))
    statements = list(_statements(tree))
    imports = [node for node in statements if isinstance(node, ast.Import | ast.ImportFrom)]
    classes = [node for node in statements if isinstance(node, ast.ClassDef)]
    aliases = {alias.asname for node in imports for alias in node.names if alias.name in _BASE_NAMES}
    return Outline(
        siblings=tuple(sorted({name for node in imports for name in _siblings(node, path.count("/"))})),
        has_cell=any(_is_cell(node, _BASE_NAMES | aliases) for node in classes),
        has_subclass=any(node.bases for node in classes),
        requirements=requirements,
    )


def source_text(content: bytes) -> str:
    """A file as Python would read it, which a line that declares an encoding can make very different from UTF-8."""
    try:
        return decode_source(content).removesuffix("\n")
    except (SyntaxError, LookupError, ValueError):
        return content.decode(errors="backslashreplace").removesuffix("\n")


def _without_warning(escape: re.Match[str]) -> str:
    """Python warns of an escape such as `\\d`, and its warning filters are the program's, not ours to change."""
    if escape["valid"]:
        return escape[0]
    return "\\\\" if escape[0] == "\\" else "_"


def _statements(tree: ast.AST) -> Iterator[ast.AST]:
    """Every statement. Skipping the expressions makes this several times faster than `ast.walk`."""
    pending = [tree]
    while pending:
        yield (node := pending.pop())
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            pending += getattr(node, block, ())


def _is_cell(node: ast.ClassDef, base_names: set[str | None] | set[str]) -> bool:
    bases = {getattr(base, "id", None) or getattr(base, "attr", "") for base in node.bases}
    methods = (getattr(member, "name", "") for member in node.body)
    return bool(bases & base_names) or any(name.startswith(BaseCell.COMMAND_PREFIX) for name in methods)


def _siblings(node: ast.Import | ast.ImportFrom, depth: int) -> Iterator[str]:
    if isinstance(node, ast.Import):
        modules = [alias.name for alias in node.names]
    elif node.level in (0, depth + 1):
        start = [PACKAGE] * bool(node.level) + [node.module] * bool(node.module)
        modules = [".".join([*map(str, start), alias.name]) for alias in node.names]
    else:
        return
    for module in modules:
        top, _, rest = module.partition(".")
        if top == PACKAGE and rest:
            yield rest.partition(".")[0]
        elif is_helper_name(top):
            yield top
