import click
import msgspec

from cellhost.cli.hosting import open_host, without_installs
from cellhost.cli.listing import overview
from cellhost.cli.output import json_option, show
from cellhost.cli.terminal import printable


@click.command("list")
@json_option
def command(as_json: bool) -> None:
    """List the tools and the load errors. With --json, print the definitions that a model gets."""
    host = open_host(approve=without_installs())
    if not as_json:
        return show(*overview(host))
    click.echo(msgspec.json.format(host.snapshot.definitions_json))
    for error in host.errors():
        if error.stage not in ("settings", "plugin"):
            click.echo(f"Warning: {printable(str(error))}", err=True)
