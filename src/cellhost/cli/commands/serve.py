import contextlib
import logging
import signal
from typing import TYPE_CHECKING

import click

from cellhost.cli.agent_options import split_names
from cellhost.cli.hosting import home_folder, named_home, named_workspace, open_host, untold_errors
from cellhost.cli.output import PrintableFormatter, echo, print_json
from cellhost.cli.terminal import ask_at_terminal, warn
from cellhost.errors import CellhostError, did_you_mean
from cellhost.host import Host
from cellhost.mcp import MISSING_SDK
from cellhost.settings.live import LiveSettings

if TYPE_CHECKING:
    from cellhost.mcp.server import HostServer

_DEFAULT_PORT = 8765


@click.command("serve")
@click.option("--http", is_flag=True, help="Serve on loopback HTTP, with a bearer token, in place of stdio.")
@click.option("--port", type=click.IntRange(0, 65535), help=f"For --http. 0 is any. [default: {_DEFAULT_PORT}]")
@click.option("--only", multiple=True, metavar="TOOL,...", help="Serve only these tools.")
@click.option("--print-config", is_flag=True, help="Print the snippet for Claude Desktop, Cursor and the like.")
def command(http: bool, port: int | None, only: tuple[str, ...], print_config: bool) -> None:
    """Serve the tools to MCP clients, and tell them when a cell changes.

    Scheduled tasks and other background work run for as long as it does.
    """
    tools = split_names(only) if only else None
    if tools == []:
        raise click.UsageError("--only needs the name of a tool.")
    if port is not None and not http:
        raise click.UsageError("--port goes with --http.")
    port = _DEFAULT_PORT if port is None else port
    try:  # Before the host opens, since its threads may import the SDK too.
        import cellhost.mcp.server  # noqa: F401
    except ImportError:
        raise CellhostError(MISSING_SDK) from None
    if print_config:
        return _print_config(port if http else None, tools)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        _serve_http(port, tools) if http else _serve_stdio(tools)


def _serve_stdio(only: list[str] | None) -> None:
    import anyio

    from cellhost.mcp.stdio import claim_stdio, serve_stdio

    with claim_stdio() as pipes:
        host, server = _start(only, "on standard input and output")
        anyio.run(serve_stdio, server, pipes, host.settings.limits)


def _serve_http(port: int, only: list[str] | None) -> None:
    from cellhost.mcp.access import address, token_of
    from cellhost.mcp.http import listen, serve_http

    with listen(port) as listener:
        place = f"at {address(listener.getsockname()[1])} (add --print-config for the token)"
        host, server = _start(only, place)
        serve_http(server, listener, token_of(host.home), host.settings.limits)


def _start(only: list[str] | None, place: str) -> "tuple[Host, HostServer]":
    from cellhost.mcp.server import HostServer

    host = open_host(watch=True, wait=False)
    stderr = logging.StreamHandler()  # Clients keep it as the server's log.
    stderr.setFormatter(PrintableFormatter("%(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[stderr])
    starting = {source.origin for source in host.sources() if source.pending}
    for error in untold_errors(host):
        if error.source not in starting:
            logging.getLogger("cellhost").warning("%s", error)
    cells, from_servers = host.cells(), tuple(f"{name}_" for name in host.settings.mcp_servers)
    for name in only or ():
        if name not in cells and not name.startswith(from_servers):
            warn(f"there is no tool {name!r} yet.{did_you_mean(name, cells)}")
    host.start_background()
    echo(f"Serving {host.home} over MCP {place}.", err=True)
    return host, HostServer(host, only)


def _print_config(port: int | None, only: list[str] | None) -> None:
    from cellhost.mcp.access import http_entry, stdio_entry

    if port == 0:
        raise click.UsageError("A client needs a fixed --port.")
    if port and only:
        raise click.UsageError(
            "On HTTP the snippet can't limit the tools. Give --only to the server when you start it."
        )
    home = home_folder()
    # The snippet names the home, which trusts it, so a stranger's needs its yes now.
    if errors := LiveSettings(home, named_home() is not None, ask_at_terminal).errors:
        raise CellhostError(errors[0].message)
    entry = stdio_entry(home, only, named_workspace()) if port is None else http_entry(home, port)
    print_json({"mcpServers": {"cellhost": entry}})
