import click

from cellhost.agent import AgentLoop
from cellhost.cli.hosting import open_host


@click.command("run")
@click.argument("prompt")
def command(prompt: str) -> None:
    """Have a model answer a prompt with the home's tools."""
    click.echo(AgentLoop(open_host()).run(prompt).text)
