"""Tells a model what came of its change to a cell."""

from collections.abc import Mapping

from cellhost.authoring.cells import CellHost
from cellhost.authoring.layout import Layout
from cellhost.discovery.layout import unit_name
from cellhost.discovery.syntax import outline
from cellhost.errors import CallError, Result

_NO_TOOL = (
    "No tool comes of it. A cell's file has a subclass of BaseCell and no leading underscore in its name, "
    "and settings.yaml mustn't turn it off (disabled_components, auto_enable)."
)


def outcome(host: CellHost, layout: Layout, units: set[str], written: Mapping[str, bytes]) -> Result:
    """The commands of the cells that these units make up or help, or else their errors.

    `written` has the new content of each Python file, by its path under the components folder.
    """
    root = str(host.settings.components_dir)
    cells = [
        cell
        for cell in host.cells().values()
        if cell.source.root == root and not units.isdisjoint(map(unit_name, cell.source.files))
    ]
    if errors := _load_errors(host, layout, units) or _unreported_faults(layout, written):
        serving = " The last good version still serves." if any(cell.load_error for cell in cells) else ""
        message = f"The change was saved, but doesn't load: {' '.join(errors)}{serving}"
        return CallError("exception", message, saved=True, loaded=False).result
    commands = {cell.name: [command.name for command in cell.spec.commands] for cell in cells}
    notes = [cell.unavailable for cell in cells if cell.unavailable] if cells or not written else [_NO_TOOL]
    return {"success": True, "loaded": bool(cells), "tools": commands} | ({"note": " ".join(notes)} if notes else {})


def _load_errors(host: CellHost, layout: Layout, units: set[str]) -> list[str]:
    failing = ((layout.unit_of(error.source), error) for error in host.errors())
    return [str(error) for unit, error in failing if unit and units & layout.reach([unit])]


def _unreported_faults(layout: Layout, written: Mapping[str, bytes]) -> list[str]:
    """What the host has no reason to notice: a helper that nothing imports yet, or a file that a folder hides."""
    faults = []
    for path, content in written.items():
        if "/" not in path and layout.entry(unit_name(path)) == unit_name(path):
            faults.append(f"components/{path} is hidden by the folder of the same name. Remove one of them.")
        elif error := outline(path, content).error:
            faults.append(f"components/{path}, {error}")
    return faults
