"""The default plugin that serves a cell as one tool, and merges a tool's commands into one flat definition."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from cellhost.errors import CellhostError, shorten
from cellhost.records.hooks import hookimpl
from cellhost.records.policies import Policy
from cellhost.records.specs import CellSpec, Schema, ToolSpec
from cellhost.schema.docstrings import split
from cellhost.schema.portable import unique
from cellhost.system.files import digest

HELP = "help"

_MAX_NAME = 64
_MAX_DOCSTRING = 400
_ROOT_UNIONS = ("oneOf", "anyOf", "allOf")
_log = logging.getLogger("cellhost")


def tool_name(name: str) -> str:
    """A name that providers accept. One that loses its meaning on the way keeps a mark of the original."""
    legal = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if not legal or legal[0].isdigit() or legal[0] == "-":
        legal = f"tool_{legal}"
    if len(legal) > _MAX_NAME or not name.isascii():
        return f"{legal[: _MAX_NAME - 9]}_{digest(name.encode())[:8]}"
    return legal


def parameters_of(schema: Schema) -> dict[str, Schema]:
    """A command's parameters by name, from the root of its schema and from any union there."""
    own = {name: item if isinstance(item, dict) else {} for name, item in schema.get("properties", {}).items()}
    uses: dict[str, list[Schema]] = {}
    for branch in (branch for union in _ROOT_UNIONS for branch in schema.get(union, ())):
        for name, item in parameters_of(branch).items() if isinstance(branch, dict) else ():
            uses.setdefault(name, []).append(item)
    return {name: _either(items) for name, items in uses.items()} | own


def parameter_names(spec: CellSpec) -> frozenset[str]:
    return frozenset(name for command in spec.commands for name in parameters_of(command.schema or {}))


@hookimpl
def cellhost_plan_tools(spec: CellSpec) -> list[ToolSpec]:
    return [ToolSpec(spec.name, tuple(command.name for command in spec.commands))]


@hookimpl
def cellhost_build_tool(
    spec: CellSpec, schemas: Mapping[str, Schema], policy: Policy, tool: ToolSpec
) -> dict[str, Any]:
    help_hint = f'Call with {tool.selector}="{HELP}" for details.'
    description = _description(spec, policy.limits.description_chars, help_hint)
    if len(schemas) == 1:
        [schema] = schemas.values()
        properties, required = parameters_of(schema), list(schema.get("required", ()))
    else:
        names = sorted({*schemas, HELP} if description.endswith(help_hint) else schemas)
        command = {"type": "string", "enum": names, "description": "The command to run."}
        properties, required = {tool.selector: command} | _merge(schemas, tool.selector), [tool.selector]
    parameters = {"type": "object", "properties": properties, "required": required}
    function = {"name": tool_name(tool.name), "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def _merge(schemas: Mapping[str, Schema], selector: str) -> dict[str, Schema]:
    uses: dict[str, dict[str, Schema]] = {}
    for command, schema in schemas.items():
        for name, item in parameters_of(schema).items():
            uses.setdefault(name, {})[command] = item
    if selector in uses:
        raise CellhostError(
            f"{next(iter(uses[selector]))} has a parameter named `{selector}`, which is how a call picks "
            "among several commands. Rename the parameter."
        )
    merged = {}
    for name, by_command in uses.items():
        users_by_text: dict[str, list[str]] = {}
        for command, item in by_command.items():
            need = "required" if name in schemas[command].get("required", ()) else "optional"
            users_by_text.setdefault(item.get("description", name), []).append(f"{command}: {need}")
        description = " ".join(f"{text} ({', '.join(users)})" for text, users in users_by_text.items())
        merged[name] = _either(list(by_command.values())) | {"description": description}
    return merged


def _either(schemas: list[Schema]) -> Schema:
    """A schema that accepts what any of these does. It shows a default only if all agree on it."""
    if len(schemas) == 1:
        return schemas[0]
    notes = {key: schemas[0][key] for key in ("description", "default") if key in schemas[0]}
    notes = {key: value for key, value in notes.items() if all(item.get(key) == value for item in schemas)}
    bare = [{key: item[key] for key in item if key not in ("description", "default")} for item in schemas]
    branches = unique([branch for item in bare for branch in (item["anyOf"] if [*item] == ["anyOf"] else [item])])
    if len(branches) == 1 or {} in branches:
        return (branches[0] if len(branches) == 1 else {}) | notes
    if all(item.keys() == {"type", "enum"} and item["type"] == branches[0]["type"] for item in branches):
        values = unique([value for item in branches for value in item["enum"]])
        return {"type": branches[0]["type"], "enum": values} | notes
    return {"anyOf": branches} | notes


def _description(spec: CellSpec, limit: int, help_hint: str) -> str:
    """The docstring and a line for each command, giving up detail until it fits. Names go last."""
    about = _cut(spec.docstring, _MAX_DOCSTRING)
    hint = [help_hint] if about != spec.docstring else []
    if len(spec.commands) == 1 and not hint:
        summary = split(spec.commands[0].docstring)[0] or spec.commands[0].summary
        lines = [about, "" if summary in about else summary]
    else:
        lines = [
            about,
            "Commands:",
            *(f"- {item.name}: {item.summary}".rstrip(": ") for item in spec.commands),
        ]
    if len(whole := "\n".join(filter(None, lines + hint)) or spec.name) <= limit:
        return whole
    _log.warning("The description of %s is %d characters long, and was cut to %d.", spec.name, len(whole), limit)
    if len(spec.commands) == 1 and not hint:
        return shorten(whole, limit)
    about = _cut(about, limit // 4)
    spare = limit - len(about) - len(help_hint) - 12 - sum(len(item.name) + 5 for item in spec.commands)
    if (room := spare // len(spec.commands)) >= 12:
        listing = "Commands:\n" + "\n".join(f"- {item.name}: {shorten(item.summary, room)}" for item in spec.commands)
    else:  # If even the names don't fit, the selector's enum still has them all.
        listing = "Commands: " + ", ".join(item.name for item in spec.commands)
    return shorten(f"{about}\n{listing}".lstrip(), limit - len(help_hint) - 1) + f"\n{help_hint}"


def _cut(text: str, limit: int) -> str:
    """Cut at the end of a sentence or a line, if there is one past the first quarter."""
    if len(text) <= limit:
        return text
    end = max(text.rfind(stop, limit // 4, limit) for stop in (". ", "。", "\n"))
    return text[: end + 1].rstrip() if end > 0 else shorten(text, limit)
