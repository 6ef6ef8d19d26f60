"""Finds how to call a cell's command, whichever tools the plugins have made of the cell."""

from collections.abc import Mapping

from cellhost.records.sources import CellInfo


def tool_for(cells: Mapping[str, CellInfo], name: str, command: str) -> CellInfo | None:
    """The tool that has this command, given its own name or its cell's. Never another source's in place of `name`."""
    named = cells.get(name)
    of_cell = (cell for cell in cells.values() if cell.spec.name == name)
    others = (cell for cell in of_cell if named is None or cell.source.origin == named.source.origin)
    return named if named and _has(named, command) else next((cell for cell in others if _has(cell, command)), None)


def selecting(cell: CellInfo, command: str) -> dict[str, str]:
    """The arguments by which a call to this tool names a command."""
    return {cell.selector: command} if cell.selector else {}


def _has(cell: CellInfo, command: str) -> bool:
    return any(item.name == command for item in cell.spec.commands)
