import contextlib
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from cellhost.cli.hosting import ask_except_installs, find_source, open_host
from cellhost.cli.listing import where_it_runs
from cellhost.cli.output import json_option, print_json, show, table
from cellhost.host import Host
from cellhost.records.policies import Grant
from cellhost.records.sources import CellInfo
from cellhost.schema.checking import expected
from cellhost.schema.tool import parameters_of
from cellhost.settings.grants import in_words
from cellhost.system.private_files import open_private

_LOG_LINES = 15


@click.command("info")
@click.argument("name")
@json_option
def command(name: str, as_json: bool) -> None:
    """Show a cell's commands, rights, load errors and recent log. Exits with 1 if it didn't load."""
    host = open_host(approve=ask_except_installs())
    source = find_source(host, name)
    served = host.cells()
    cells = (
        [served[name]] if name in served else [cell for cell in served.values() if cell.source.origin == source.origin]
    )
    errors = [error for error in host.errors() if error.source == source.origin]
    if as_json:
        print_json({"source": source.origin, "cells": [_facts(host, cell) for cell in cells], "errors": errors})
    else:
        show(*(part for cell in cells for part in _page(host, cell)), *(f"Load error: {error}" for error in errors))
        if not cells and not errors:
            show(f"{source.origin} is switched off in settings.yaml.")
    if not cells:
        raise click.exceptions.Exit(1)


def _facts(host: Host, cell: CellInfo) -> dict[str, Any]:
    log = ""
    with contextlib.suppress(OSError), open_private(cell.policy.log_file) as file:
        log = file.read().decode(errors="replace")
    return {
        "name": cell.name,
        "runs_in": where_it_runs(cell),
        "definition": cell.definition,
        "commands": {item.name: item.schema for item in cell.spec.commands},
        "needs": cell.spec.needs,
        "granted": host.settings.sandbox.grants.get(cell.source.name, Grant()),
        "packages": cell.source.requirements,
        "unavailable": cell.unavailable,
        "warnings": cell.spec.warnings,
        "log": log.splitlines()[-_LOG_LINES:],
    }


def _page(host: Host, cell: CellInfo) -> Iterator[object]:
    facts = _facts(host, cell)
    yield f"{cell.name}, from {cell.source.origin}; runs in: {facts['runs_in']}"
    yield f"{cell.spec.docstring}\n" if cell.spec.docstring else ""
    yield table(["Command", "Parameter", "Type", "Description"], _rows(cell))
    yield ""
    if facts["needs"] != Grant():
        yield f"Needs: {in_words(facts['needs'])}. `cellhost grant {cell.source.name}` offers that."
    if not cell.policy.trusted:
        yield f"Granted: {in_words(facts['granted'])} beyond the default policy."
    if facts["packages"]:
        yield f"Packages: {', '.join(facts['packages'])}"
    yield from filter(None, [cell.unavailable, *(f"Warning: {warning}" for warning in facts["warnings"])])
    if facts["log"]:
        yield "\n".join(["Recent log:", *(f"  {line}" for line in facts["log"])])


def _rows(cell: CellInfo) -> Iterator[list[str]]:
    for item in cell.spec.commands:
        yield [item.name, "", "", item.summary + " Needs approval." * item.needs_approval]
        for name, schema in parameters_of(item.schema or {}).items():
            default = f" = {msgspec.json.encode(schema['default']).decode()}" if "default" in schema else ", optional"
            required = name in (item.schema or {}).get("required", ())
            text = schema.get("description", "")
            yield ["", name, expected(schema) + ("" if required else default), "" if text == name else text]
