import sys
from functools import partial
from typing import Any

import click
import msgspec

from cellhost.cli.grant_flags import check_paths_exist, grant_flags
from cellhost.cli.hosting import ask_except_installs, find_source, open_host
from cellhost.cli.media_files import save_media
from cellhost.cli.output import echo, print_json
from cellhost.errors import is_failure
from cellhost.records.policies import Grant
from cellhost.records.results import Progress
from cellhost.records.sources import CellInfo
from cellhost.schema.addressing import tool_for
from cellhost.schema.coercion import types_of
from cellhost.schema.portable import json_type
from cellhost.schema.tool import parameters_of
from cellhost.system.display import quoted_lines


@click.command("call")
@click.argument("target", metavar="TOOL[.COMMAND]")
@click.argument("pairs", nargs=-1, metavar="[NAME=VALUE]...")
@grant_flags
def command(target: str, pairs: tuple[str, ...], grant: Grant) -> None:
    """Call a tool and print its result as JSON. Exits with 1 if the call fails.

    Each value is read by its parameter's type; write lists and objects as JSON. A single argument that is
    a JSON object, or - to read one from standard input, gives all the values at once. The flags grant
    rights for this call alone. Images and files in the result are saved, and their paths are printed.
    """
    tool, _, name = target.partition(".")
    host = open_host(approve=ask_except_installs(unless_for=tool), wait=False)
    host.wait_for_sources(tool=tool)
    if cell := tool_for(host.cells(), tool, name) or host.cell(tool):
        tool = cell.name
    if grant != Grant():
        check_paths_exist(grant)
        host.grant((cell.source if cell else find_source(host, tool)).name, grant)
    arguments = _arguments(pairs, cell, name)
    if name and cell and not cell.selector:
        if name != cell.spec.commands[0].name:
            raise click.UsageError(f"{tool} has no command {name!r}. `cellhost info {tool}` shows its one.")
    elif name and arguments.setdefault((cell and cell.selector) or "command", name) != name:
        raise click.UsageError("The command is given twice.")
    result = host.call(tool, arguments, on_progress=partial(_show_progress, tool))
    print_json(save_media(result, host.settings)[0])
    if is_failure(result):
        raise click.exceptions.Exit(1)


def _arguments(pairs: tuple[str, ...], cell: CellInfo | None, command: str) -> dict[str, Any]:
    if len(pairs) == 1 and (pairs[0] == "-" or pairs[0].lstrip().startswith("{")):
        try:
            text = sys.stdin.buffer.read().decode("utf-8-sig") if pairs[0] == "-" else pairs[0]
            return msgspec.json.decode(text, type=dict[str, Any])
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise click.UsageError(f"The arguments aren't a JSON object: {error}") from None
    arguments: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or name in arguments:
            raise click.UsageError(f"{name} is given twice." if equals else f"Write {pair!r} as NAME=VALUE.")
        arguments[name] = _value(text, name, cell, command)
    return arguments


def _value(text: str, name: str, cell: CellInfo | None, command: str) -> Any:
    """The host coerces text into a parameter's one type. Only where text is one choice of several is it read here."""
    commands = [item for item in cell.spec.commands if command in ("", item.name)] if cell else []
    uses = [types_of(schema) for item in commands if (schema := parameters_of(item.schema or {}).get(name))]
    if not uses or not all(kinds - {"string", "null"} and "string" in kinds for kinds in uses):
        return text
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return text
    return value if all(json_type(value) in kinds for kinds in uses) else text


def _show_progress(tool: str, progress: Progress) -> None:
    count = "" if progress.done is None else f"{progress.done:g}" + (f"/{progress.total:g}" if progress.total else "")
    echo(quoted_lines(tool, f"{count} {progress.message}".strip()), err=True)
