import click

from cellhost.cli.hosting import ask_except_installs, open_host
from cellhost.cli.output import json_option, print_json, show, table


@click.command("plugins")
@json_option
def command(as_json: bool) -> None:
    """List the plugins and their hooks, in the order that they are asked."""
    host = open_host(approve=ask_except_installs())
    plugins = host.plugins()[::-1]
    if as_json:
        errors = [error for error in host.errors() if error.stage == "plugin"]
        return print_json({"plugins": [plugin._asdict() for plugin in plugins], "errors": errors})
    rows = ((item.name, item.origin, "(blocked)" if item.blocked else ", ".join(item.hooks)) for item in plugins)
    show(table(["Plugin", "From", "Hooks"], rows))
