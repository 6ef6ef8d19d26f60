import click

from cellhost.cli.hosting import home_folder
from cellhost.cli.output import echo
from cellhost.settings import trust
from cellhost.settings.state import separate_state


@click.command("trust")
@click.option("--revoke", is_flag=True, help="Stop trusting it.")
def command(revoke: bool) -> None:
    """Trust the home in this folder, so that its settings, its .env and its stored state all apply."""
    home = home_folder()
    trust.forget(home) if revoke else trust.remember(home)
    echo(f"{home} is {'no longer ' * revoke}trusted.")
    if not revoke and (separate := separate_state(home)).exists():
        echo(f"Its own state is used from the next start. What was stored while it wasn't trusted stays in {separate}.")
