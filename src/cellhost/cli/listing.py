"""The tables of a home's cells and load errors."""

from collections.abc import Iterator

from cellhost.cli.output import table
from cellhost.errors import shorten
from cellhost.host import Host
from cellhost.records import CellInfo


def where_it_runs(cell: CellInfo) -> str:
    return "sandbox" if cell.confined else "host" if cell.policy.trusted else "unconfined"


def overview(host: Host, builtins: bool = True) -> Iterator[object]:
    cells = [cell for cell in host.cells().values() if builtins or cell.source.kind != "builtin"]
    if cells:
        yield table(["Tool", "Commands", "Runs in", "Source"], map(_row, cells))
    if all(cell.source.kind == "builtin" for cell in cells) and not host.errors():
        yield "\nThis home has no cells of its own yet. Start one with `cellhost new NAME`."
    if errors := host.errors():
        yield ""
        rows = ((error.source, error.stage, error.message.removeprefix(f"{error.source}, ")) for error in errors)
        yield table(["Didn't load", "Stage", "Why"], rows, style="bold red")


def _row(cell: CellInfo) -> list[str]:
    note = " (needs setup)" if cell.unavailable else " (last good)" if cell.load_error else ""
    commands = shorten(", ".join(command.name for command in cell.spec.commands), 120)
    source = "built-in" if cell.source.origin.startswith("built-in ") else cell.source.origin
    return [cell.name + note, commands, where_it_runs(cell), source]
