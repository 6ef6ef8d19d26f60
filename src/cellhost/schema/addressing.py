"""Finds how to call a cell's command, whichever tools the plugins have made of the cell."""

from collections.abc import Mapping

from cellhost.cell import CommandNotFoundError
from cellhost.records.sources import CellInfo


def tool_for(cells: Mapping[str, CellInfo], name: str, command: str) -> CellInfo | None:
    """The tool that has this command, given its own name or its cell's. Never another source's in place of `name`."""
    named = cells.get(name)
    of_cell = (cell for cell in cells.values() if cell.spec.name == name)
    others = (cell for cell in of_cell if named is None or cell.source.origin == named.source.origin)
    return named if named and _has(named, command) else next((cell for cell in others if _has(cell, command)), None)


def address(cells: Mapping[str, CellInfo], name: str, command: str) -> tuple[str, dict[str, str]]:
    """The tool to call, and the arguments that name the command."""
    if not (cell := tool_for(cells, name, command) or cells.get(name)):
        return name, {}
    if not (cell.selector or _has(cell, command)):
        raise CommandNotFoundError(command, name, (cell.spec.commands[0].name,))
    return cell.name, {cell.selector: command} if cell.selector else {}


def _has(cell: CellInfo, command: str) -> bool:
    return any(item.name == command for item in cell.spec.commands)
