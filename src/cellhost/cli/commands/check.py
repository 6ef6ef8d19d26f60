import click

from cellhost.cli.hosting import ask_except_installs, open_host
from cellhost.cli.output import json_option, print_json, show, table
from cellhost.records.settings import FILE_NAME
from cellhost.schema.provider_rules import problems

_SPARE_SECONDS = 10
"""A slow MCP server reports itself, by a clock that starts only once the SDK is imported."""


@click.command("check")
@click.option("--install", is_flag=True, help="Install the packages that cells declare, without asking.")
@json_option
def command(install: bool, as_json: bool) -> None:
    """Load every cell afresh and check its schema against providers' rules. Exits with 1 on a fault."""
    host = open_host(approve=ask_except_installs(True if install else None), cache=False, wait=False)
    host.wait_for_sources(host.settings.sandbox.load_timeout + _SPARE_SECONDS)
    cells = host.cells().values()
    faults: list[tuple[str, str, str]] = [(error.source, error.stage, error.message) for error in host.errors()]
    faults += [(cell.source.origin, "provider", text) for cell in cells for text in problems(cell.definition)]
    of_cells = ((cell.source.origin, "warning", text) for cell in cells for text in cell.spec.warnings)
    warnings = list(dict.fromkeys(of_cells))  # Each of a cell's tools has them.
    warnings += [(FILE_NAME, "warning", text.removeprefix(f"{FILE_NAME}: ")) for text in host.warnings()]
    if as_json:
        keys = ("source", "stage", "message")
        found = {"faults": faults, "warnings": warnings}
        print_json({name: [dict(zip(keys, row, strict=True)) for row in rows] for name, rows in found.items()})
    else:
        if faults or warnings:
            show(table(["Source", "Stage", "Finding"], faults + warnings), "")
        show(f"Tools: {len(cells)}. Faults: {len(faults)}. Warnings: {len(warnings)}.")
    if faults:
        raise click.exceptions.Exit(1)
