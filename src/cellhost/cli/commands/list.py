import click

from cellhost.cli.hosting import ask_except_installs, open_host, untold_errors
from cellhost.cli.listing import overview
from cellhost.cli.output import json_option, print_json, show
from cellhost.cli.terminal import warn


@click.command("list")
@json_option
def command(as_json: bool) -> None:
    """List the tools and the load errors. With --json, print the definitions that a model gets."""
    host = open_host(approve=ask_except_installs())
    if not as_json:
        return show(*overview(host))
    print_json(host.tools())
    for error in untold_errors(host):
        warn(str(error))
