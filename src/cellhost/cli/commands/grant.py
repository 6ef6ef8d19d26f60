import click

from cellhost.cli.grant_flags import check_paths_exist, grant_flags
from cellhost.cli.hosting import ask_except_installs, find_source, open_host, require_trust
from cellhost.cli.output import echo
from cellhost.cli.terminal import ask_at_terminal
from cellhost.errors import CellhostError
from cellhost.host import Host
from cellhost.records.approvals import Approval
from cellhost.records.policies import Grant
from cellhost.records.settings import source_name
from cellhost.records.sources import Source
from cellhost.settings import grants
from cellhost.settings.editing import edit_settings


@click.command("grant")
@click.argument("name")
@click.option("--revoke", is_flag=True, help="Take back the rights that the flags name, or with none, all.")
@grant_flags
def command(name: str, grant: Grant, revoke: bool) -> None:
    """Widen a cell's rights in settings.yaml. With no flags, offer what the cell says that it needs."""
    host = open_host(approve=ask_except_installs())
    require_trust(host)
    if revoke:
        name = source_name(name) if source_name(name) in host.settings.sandbox.grants else find_source(host, name).name
        edit_settings(host.home, lambda editor: grants.revoke(editor, name, grant))
        host.reload([])
    else:
        source = find_source(host, name)
        name = source.name
        if source.built_in and name != "shell":
            raise CellhostError(f"{name} runs in the host, so grants don't apply to it.")
        check_paths_exist(grant)
        host.grant(name, grant if grant != Grant() else _offer(host, source), remember=True)
    held = host.settings.sandbox.grants.get(name, Grant())
    echo(f"{name} is granted {grants.in_words(held)} beyond the default policy.")


def _offer(host: Host, source: Source) -> Grant:
    needs = Grant()
    for cell in host.cells().values():
        if cell.source.origin == source.origin:
            needs = grants.combined(needs, cell.spec.needs)
    if needs == Grant():
        raise click.UsageError(f"{source.origin} declares no needs. Say what to grant, as in --host NAME.")
    wish = f"{source.origin} says that it needs {grants.in_words(needs)}."
    answer = ask_at_terminal(Approval(kind="grant", question=f"{wish} Grant that?"))
    if not answer:
        line = grants.command_line(source.name, needs, host.home)
        raise CellhostError("Nothing was granted." if answer is False else f"{wish} To agree, run: {line}")
    return needs
