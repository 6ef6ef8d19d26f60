"""The `help` command of a cell that has none of its own."""

from typing import Any

from cellhost.errors import Result
from cellhost.records.sources import CellInfo
from cellhost.schema.tool import parameters_of


def help_for(cell: CellInfo, topic: Any = None) -> Result:
    """Every command in full, or only the one that `topic` names."""
    chosen = [command for command in cell.spec.commands if command.name == topic] or cell.spec.commands
    commands = {
        command.name: {
            "description": command.docstring or command.summary,
            "parameters": parameters_of(command.schema or {}),
            "required": (command.schema or {}).get("required", []),
        }
        for command in chosen
    }
    result = {"name": cell.name, "description": cell.spec.docstring, "commands": commands}
    return result | {"unavailable": cell.unavailable} if cell.unavailable else result
