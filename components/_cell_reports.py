"""Describes a host's cells and load errors to a model."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from cellhost import CallError, CellInfo, HostApi, LoadError, did_you_mean, shorten
from cellhost.authoring import main_code, source_name

Result = dict[str, Any]

_PREVIEW_CHARACTERS = 2000
_EXAMPLES: dict[str, Result] = {
    "generate": {"name": "hasher", "commands": [{"name": "md5", "desc": "Hash a file."}]},
    "template": {"style": "example"},
    "info": {"name": "hasher"},
}


def examples(cells: Mapping[str, CellInfo], tool: str) -> list[Result]:
    """Calls to this tool's cell, in the form that plugins have given it. One that is for another tool names it."""
    own = cells[tool]
    found: dict[str, Result] = {}
    for cell in (own, *(cell for cell in cells.values() if cell.source.origin == own.source.origin)):
        for name in _EXAMPLES.keys() & {command.name for command in cell.spec.commands} - found.keys():
            arguments = ({cell.selector: name} if cell.selector else {}) | _EXAMPLES[name]
            found[name] = arguments if cell is own else {"tool": cell.name, "arguments": arguments}
    return [found[name] for name in _EXAMPLES if name in found]


def matching(cells: Iterable[CellInfo], search: str) -> list[CellInfo]:
    """Those with this text in their name, description or commands."""

    def words(cell: CellInfo) -> str:
        return " ".join([cell.name, cell.spec.docstring, *(command.name for command in cell.spec.commands)])

    return [cell for cell in cells if search.strip().casefold() in words(cell).casefold()]


def listing(host: HostApi, cells: list[CellInfo], show_commands: bool, page: int, page_size: int) -> Result:
    pages, errors = max(1, math.ceil(len(cells) / page_size)), host.errors()
    return {
        "components": [_summary(cell, show_commands) for cell in cells[(page - 1) * page_size : page * page_size]],
        "total": len(cells),
        "page": page,
        "total_pages": pages,
        "has_next": page < pages,
        "has_prev": page > 1,
        "components_dir": host.settings.components_dir,
        "load_errors": listed(errors),
        "error_count": len(errors),
    }


def details(name: str, cells: Mapping[str, CellInfo], errors: list[LoadError]) -> Result:
    """All about the tool or the source with this name, whether it has loaded or not."""
    source = source_name(name)
    related = [cell for cell in cells.values() if source in (cell.source.name, cell.spec.name)]
    if cell := cells.get(name) or _whole(related):
        return _loaded(cell, [error for error in errors if error.source == cell.source.origin])
    if own := [error for error in errors if source in (source_name(error.source), *error.source.split())]:
        return {"name": name, "loaded": False, "has_issues": True, "load_errors": listed(own)}
    message = f"There is no cell {shorten(name)!r}.{did_you_mean(name, cells)}"
    return CallError("invalid_arguments", message, available=list(cells)).result


def reloaded(before: Mapping[str, CellInfo], after: Mapping[str, CellInfo], errors: list[LoadError]) -> Result:
    changes = {
        "added": [cell for name, cell in after.items() if name not in before],
        "removed": [cell for name, cell in before.items() if name not in after],
        "updated": [cell for name, cell in after.items() if before.get(name, cell) != cell],
    }
    return {
        "status": "ok",
        "report": {
            how: [{"name": cell.name, "class": cell.spec.class_name} for cell in cells]
            for how, cells in changes.items()
        },
        "summary": ", ".join(f"{len(cells)} {how}" for how, cells in changes.items()),
        "total_loaded": len(after),
        "tools_registered": sum(not cell.unavailable for cell in after.values()),
        "load_errors": listed(errors),
    }


def listed(errors: list[LoadError]) -> list[Result]:
    return [{"file": error.source, "error": error.message, "error_type": error.stage} for error in errors]


def _whole(tools: list[CellInfo]) -> CellInfo | None:
    """The first one's cell, with the commands of all its tools, if a plugin serves it as several."""
    own = [tool for tool in tools if (tool.source, tool.spec.key) == (tools[0].source, tools[0].spec.key)]
    if len(own) <= 1:
        return next(iter(own), None)
    commands = {command.name: command for tool in own for command in tool.spec.commands}
    return replace(own[0], name=own[0].spec.name, spec=replace(own[0].spec, commands=tuple(commands.values())))


def _summary(cell: CellInfo, show_commands: bool) -> Result:
    commands = {command.name: command.summary for command in cell.spec.commands}
    return {
        "name": cell.name,
        "class": cell.spec.class_name,
        "command_count": len(commands),
        "source_file": cell.source.origin,
        "has_help": True,  # The host gives one to a cell that has none.
    } | ({"commands": commands} if show_commands else {})


def _loaded(cell: CellInfo, errors: list[LoadError]) -> Result:
    warnings = [*cell.spec.warnings, *filter(None, [cell.unavailable, cell.load_error])]
    return _summary(cell, show_commands=True) | {
        "loaded": True,
        "description": cell.spec.docstring,
        "parameters": {command.name: command.schema for command in cell.spec.commands},
        "confined": cell.confined,
        "needs": cell.spec.needs,
        "code_preview": shorten(main_code(cell.source), _PREVIEW_CHARACTERS),
        "has_issues": bool(errors or warnings),
        "warnings": warnings,
        "load_errors": listed(errors),
    }
