import click

from cellhost.cli.hosting import ask_except_installs, find_source, open_host
from cellhost.cli.output import echo
from cellhost.cli.terminal import ask_at_terminal
from cellhost.errors import CellhostError
from cellhost.records.approvals import Approval
from cellhost.registry.authorship import Authorship


@click.command("approve")
@click.argument("name")
@click.option("--yes", is_flag=True, help="Agree to the code as it is, without being asked.")
def command(name: str, yes: bool) -> None:
    """Read a cell that a model wrote, and let this revision of it have platform_context."""
    host = open_host(approve=ask_except_installs())
    source, authorship = find_source(host, name), Authorship(lambda: host.settings)
    if not authorship.is_by_model(source) or authorship.is_approved(source):
        return echo(f"{source.origin} gets platform_context already.")
    question = f"{authorship.listing(source.files)}\nGive platform_context to this revision of {source.origin}?"
    if not yes and not ask_at_terminal(Approval(kind="grant", question=question)):
        raise CellhostError("Nothing was approved. Answer yes at a terminal, or read the code and add --yes.")
    authorship.approve(source)
    echo(f"{source.origin} gets platform_context until a model next changes it.")
