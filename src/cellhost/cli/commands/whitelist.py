import click

from cellhost.authoring.whitelist import add_to_whitelist, remove_from_whitelist
from cellhost.cli.hosting import ask_except_installs, open_host, require_trust
from cellhost.cli.output import echo, json_option, print_json, show, table
from cellhost.discovery.reserved import BUILTIN_CELLS


@click.group("whitelist")
def command() -> None:
    """List or change the cells that run in the host, with all of your rights and no sandbox."""


@command.command("list")
@json_option
def list_entries(as_json: bool) -> None:
    """List them."""
    builtin, custom = (
        sorted(BUILTIN_CELLS.values()),
        open_host(approve=ask_except_installs()).settings.sandbox.whitelist,
    )
    if as_json:
        return print_json({"builtin": builtin, "custom": custom})
    rows = [(name, "built in") for name in builtin] + [(entry, "settings.yaml") for entry in custom]
    show(table(["Runs in the host", "Because of"], rows))


@command.command()
@click.argument("name")
def add(name: str) -> None:
    """Run a cell in the host. Read its code first."""
    host = open_host(approve=ask_except_installs())
    require_trust(host)
    add_to_whitelist(host, name)
    echo(f"{name} now runs in the host, with no sandbox.")


@command.command()
@click.argument("name")
def remove(name: str) -> None:
    """Put a cell back in the sandbox."""
    host = open_host(approve=ask_except_installs())
    require_trust(host)
    remove_from_whitelist(host, name)
    echo(f"{name} is no longer whitelisted.")
