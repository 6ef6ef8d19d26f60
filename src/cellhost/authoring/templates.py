"""The source of new cells. Whatever text goes in, what comes out loads."""

import keyword
import re
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

import msgspec

from cellhost.discovery.builtin import builtin_dir
from cellhost.discovery.layout import SKILLS
from cellhost.discovery.reserved import BUILTIN_CELLS, BUILTIN_SOURCES
from cellhost.errors import CallError, shorten
from cellhost.system.files import digest

Style = Literal["minimal", "full", "example", "background", "permission"]
Items = str | Iterable[str | Mapping[str, str]]
"""Names, or `{"name": …, "desc": …}` objects: as a list, as its JSON text, or as names between commas."""

_MAX_NAME = 48
_MAX_TEXT = 4000
_MAX_ITEMS = 200
_TAKEN = {*BUILTIN_SOURCES, *BUILTIN_CELLS.values(), SKILLS}

_CELL = """\
from cellhost import BaseCell
{imports}

class {class_name}(BaseCell):
    {docstring}

    cell_name = "{name}"
"""
_COMMAND = """
    def _cmd_{command}(self, input_data: str = "", **kwargs) -> dict:
        {docstring}
        raise NotImplementedError("{name}.{command} is unfilled: write its body in {file}")
"""


def render_cell(name: str, description: str = "", commands: Items = ()) -> str:
    """A cell to save as `components/<cell_name_for(name)>.py`. Each command fails, saying that it is unfilled."""
    name = cell_name_for(name)
    return _render(name, description, commands, f"components/{name}.py", "")


def render_package(name: str, description: str = "", commands: Items = (), modules: Items = ()) -> dict[str, str]:
    """A cell that is a folder with empty helper modules, as the text of each file by its path under components/."""
    name = cell_name_for(name)
    helpers = {
        module + "_" * keyword.iskeyword(module): about for module, about in _read_items(modules, "modules").items()
    }
    imports = f"\nfrom . import {', '.join(helpers)}\n" if helpers else ""
    main = f"{name}/__init__.py"
    # On one line, a helper's docstring can't pass for a header that asks for packages.
    return {main: _render(name, description, commands, f"components/{main}", imports)} | {
        f"{name}/{module}.py": _docstring(" ".join(_plain(about).split()) or f"Helpers of {name}.", "") + "\n"
        for module, about in helpers.items()
    }


def template(style: Style) -> str:
    """A whole working cell to start from."""
    if style == "example":
        return (builtin_dir() / "_example_component.py").read_text("utf-8")
    return (Path(__file__).with_name("starters") / f"{style}.py").read_text("utf-8")


def render_greeter(cell_name: str) -> str:
    """The `minimal` template, under a name that `cell_name_for` gave."""
    named = template("minimal").replace('"greeter"', f'"{cell_name}"')
    return named.replace("class Greeter(", f"class {class_name_for(cell_name)}(")


def cell_name_for(text: str) -> str:
    """The name of both the file and the tool: `hash_tool` for "Hash tool!" or "HashTool"."""
    name = _identifier(text.strip().removesuffix(".py"), "name")
    if name in _TAKEN:
        raise CallError("invalid_arguments", f"The name {name!r} belongs to a part of cellhost. Pick another.")
    return f"tool_{name}" if name[0].isdigit() else name


def class_name_for(cell_name: str) -> str:
    name = "".join(word.capitalize() for word in cell_name.split("_"))
    return f"{name}Cell" if keyword.iskeyword(name) or name in ("BaseCell", "NotImplementedError") else name


def _render(name: str, description: str, commands: Items, file: str, imports: str) -> str:
    wanted = _read_items(commands, "commands")
    wanted.pop("help", None)  # The host gives every cell one, which a stub would hide.
    docstring = _docstring(_plain(description) or f"The {name} tool.", " " * 4)
    source = _CELL.format(name=name, class_name=class_name_for(name), docstring=docstring, imports=imports)
    for command, about in (wanted or {"execute": ""}).items():
        text = f"{_plain(about) or f'Run {command}.'}\n\nArgs:\n    input_data: What to work on."
        source += _COMMAND.format(name=name, command=command, docstring=_docstring(text, " " * 8), file=file)
    return source


def _read_items(items: Items, parameter: str) -> dict[str, str]:
    """Each item's description, by its name as an identifier."""
    try:
        if isinstance(items, str) and items.lstrip().startswith(("[", "{")):
            items = msgspec.json.decode(items)
        elif isinstance(items, str):
            items = [name for name in re.split("[,，\n]", items) if name.strip()]
        listed = msgspec.convert(items, list[str | dict[str, str]])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        example = '["get", {"name": "put", "desc": "Store a value."}]'
        raise CallError("invalid_arguments", f"`{parameter}` must be a list like {example}. {error}.") from None
    if len(listed) > _MAX_ITEMS:
        raise CallError("too_large", f"`{parameter}` has {len(listed)} items, and the limit is {_MAX_ITEMS}.")
    found: dict[str, str] = {}
    for item in listed:
        fields = {"name": item} if isinstance(item, str) else item
        name = _identifier(fields.get("name", "").removeprefix("_cmd_"), parameter)
        name = f"n{name}" if name[0].isdigit() else name
        if name in found:
            raise CallError("invalid_arguments", f"Two of `{parameter}` would be named {name!r}. Rename one.")
        found[name] = fields.get("desc") or fields.get("description", "")
    return found


def _identifier(text: str, parameter: str) -> str:
    """Lower-case ASCII words. Text that loses its meaning on the way keeps a mark of the original."""
    if not text.strip():
        raise CallError("invalid_arguments", f"`{parameter}` has a blank name. Give one such as word_count.")
    letters = "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    words = re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", letters).lower())
    name = "_".join(words)
    if name and len(name) <= _MAX_NAME and all(letter.isascii() for letter in letters if letter.isalnum()):
        return name
    return f"{name[:_MAX_NAME].rstrip('_') or 'cell'}_{digest(text.encode(errors='replace'))[:6]}"


def _plain(text: str) -> str:
    lines = shorten(text, _MAX_TEXT).splitlines()
    return "\n".join("".join(mark if mark.isprintable() else " " for mark in line).rstrip() for line in lines).strip()


def _docstring(text: str, indent: str) -> str:
    escaped = re.sub(r'"(?="|\Z)', r'\\"', text.replace("\\", "\\\\"))
    first, *rest = escaped.split("\n")
    body = "".join(f"\n{indent}{line}" if line else "\n" for line in rest)
    return f'"""{first}{body}\n{indent}"""' if rest else f'"""{first}"""'
