import contextlib
import queue
import time
from typing import Any

import click
from rich.console import Group
from rich.live import Live

from cellhost.cli.hosting import open_host
from cellhost.cli.listing import overview
from cellhost.cli.output import plain_console, print_json
from cellhost.cli.terminal import ask_at_terminal
from cellhost.host import Host
from cellhost.records.approvals import Answer, Approval
from cellhost.records.sources import RegistryChange
from cellhost.system.display import printable


@click.command("dev")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each version, for scripts.")
def command(as_json: bool) -> None:
    """Show a live table of the home's cells and load errors, which follows each save."""
    console = plain_console()
    live = Live(console=console, auto_refresh=False, vertical_overflow="visible")

    def ask(approval: Approval) -> Answer | None:
        live.stop()  # It would draw over the question.
        return ask_at_terminal(approval)

    host = open_host(watch=True, approve=ask)
    changes: queue.SimpleQueue[RegistryChange] = queue.SimpleQueue()
    host.subscribe(changes.put)
    change = RegistryChange(host.version)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as exits:
        exits.callback(live.stop)
        while True:
            if as_json:
                print_json({"change": change, "tools": [*host.cells()], "errors": host.errors()}, indent=-1)
            elif console.is_terminal:
                live.start()
                live.update(_screen(host, change), refresh=True)
            else:
                console.print(_screen(host, change))
            change = changes.get()


def _screen(host: Host, change: RegistryChange) -> Group:
    names = {"added": change.added, "reloaded": change.updated, "removed": change.removed}
    news = "".join(f", {verb} {', '.join(tools[:5])}" for verb, tools in names.items() if tools)
    status = f"\nVersion {change.version} at {time.strftime('%H:%M:%S')}{news}. Ctrl-C stops watching {host.home}."
    parts: list[Any] = [*overview(host), status]
    return Group(*(printable(part) if isinstance(part, str) else part for part in parts))
