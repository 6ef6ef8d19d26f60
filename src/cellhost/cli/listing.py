"""The tables of a home's cells and load errors."""

from collections.abc import Iterator

from cellhost.cli.output import table
from cellhost.errors import shorten
from cellhost.host import Host
from cellhost.records.sources import CellInfo


def where_it_runs(cell: CellInfo) -> str:
    return "sandbox" if cell.confined else "host" if cell.policy.trusted else "unconfined"


def overview(host: Host) -> Iterator[object]:
    cells, own = host.cells().values(), str(host.settings.components_dir)
    builtins = [cell for cell in cells if cell.source.built_in and cell.source.root != own]
    if len(cells) > len(builtins):
        yield table(["Tool", "Commands", "Runs in", "Source"], (_row(cell) for cell in cells if cell not in builtins))
    elif not host.errors():
        yield "This home has no cells of its own yet. Start one with `cellhost new NAME`."
    yield ""
    for label, waiting in (("Built in", False), ("Built in, but not set up", True)):
        if names := [cell.name for cell in builtins if bool(cell.unavailable) is waiting]:
            yield f"{label}: {', '.join(names)}"
    if errors := host.errors():
        yield ""
        rows = ((error.source, error.stage, error.message.removeprefix(f"{error.source}, ")) for error in errors)
        yield table(["Didn't load", "Stage", "Why"], rows, style="bold red")


def _row(cell: CellInfo) -> list[str]:
    note = " (needs setup)" if cell.unavailable else " (last good)" if cell.load_error else ""
    commands = shorten(", ".join(command.name for command in cell.spec.commands), 120)
    return [cell.name + note, commands, where_it_runs(cell), cell.source.origin]
