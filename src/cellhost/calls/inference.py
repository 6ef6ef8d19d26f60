"""The default plugin that infers a missing command: run the one that fits, and never guess."""

from collections.abc import Mapping
from typing import Any

from cellhost.errors import CallError
from cellhost.records.hooks import hookimpl
from cellhost.records.specs import CellSpec, Schema
from cellhost.schema.checking import Checker
from cellhost.schema.tool import parameter_names

_REQUIRED_WEIGHT = 2
_OPTIONAL_WEIGHT = 1


def score(schema: Schema, arguments: Mapping[str, Any]) -> int:
    """How far the arguments' names overlap a command's parameters."""
    required = schema.get("required", ())
    shared = schema.get("properties", {}).keys() & arguments.keys()
    return sum(_REQUIRED_WEIGHT if name in required else _OPTIONAL_WEIGHT for name in shared)


def _takes_any(schema: Schema, arguments: Mapping[str, Any]) -> bool:
    return bool(score(schema, arguments)) or schema.get("additionalProperties") is not False


@hookimpl
def cellhost_infer_command(spec: CellSpec, arguments: Mapping[str, Any], selector: str) -> str:
    given = dict(arguments)
    commands = {command.name: command for command in spec.commands}
    schemas = {name: command.schema or {} for name, command in commands.items()}
    missing = {name: len(set(schema.get("required", ())) - given.keys()) for name, schema in schemas.items()}
    ranked = sorted(schemas, key=lambda name: (-score(schemas[name], given), missing[name], name))
    siblings = parameter_names(spec)
    checkers = {name: Checker(commands[name], siblings) for name in ranked if not missing[name]}
    # Dropping blanks mustn't leave nothing: `id=""` is a bad call to delete, and no call to clear.
    checkers = {name: checker for name, checker in checkers.items() if not given or _takes_any(schemas[name], given)}

    # A command that takes "7" as it is comes before one that takes it only as 7.
    fitting = [name for name, checker in checkers.items() if checker.accepts(checker.without_blanks(given))]
    fitting = fitting or [name for name, checker in checkers.items() if checker.accepts(checker.coerced(given))]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        message = f"These arguments fit several commands: {', '.join(fitting)}. Set `{selector}` to one of them."
        raise CallError("ambiguous_command", message, candidates=fitting)
    best = Checker(commands[ranked[0]], siblings if score(schemas[ranked[0]], given) else ())
    raise CallError(
        "invalid_arguments",
        f"`{selector}` is missing, and the arguments fit none of: {', '.join(sorted(schemas))}. "
        f"The nearest is {ranked[0]}: {best.faults(best.coerced(given))}",
    )
