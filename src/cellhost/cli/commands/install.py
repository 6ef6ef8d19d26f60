import click

from cellhost.cli.hosting import find_source, open_host
from cellhost.cli.output import echo
from cellhost.cli.terminal import ask_at_terminal
from cellhost.errors import CellhostError
from cellhost.records.approvals import Answer, Approval
from cellhost.records.settings import source_name


@click.command("install")
@click.argument("name")
def command(name: str) -> None:
    """Install the packages that a cell's file declares, for that cell alone. NAME is the file's."""

    def approve(approval: Approval) -> Answer | None:
        if approval.kind != "install":
            return ask_at_terminal(approval)
        return True if approval.tool == source_name(name) else None

    host = open_host(approve=approve)
    source = find_source(host, name)
    if errors := [str(error) for error in host.errors() if error.source == source.origin]:
        raise CellhostError(" ".join(errors))
    echo(f"{source.origin} has its packages: {', '.join(source.requirements) or 'it declares none'}.")
