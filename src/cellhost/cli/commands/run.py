import sys
from typing import TYPE_CHECKING, Any

import click

from cellhost.cli.agent_options import agent_options, open_agent
from cellhost.cli.hosting import open_host
from cellhost.cli.output import echo, print_json
from cellhost.cli.terminal import ask_at_terminal
from cellhost.errors import CellhostError
from cellhost.records.policies import MEGABYTE
from cellhost.system.display import printable

if TYPE_CHECKING:
    from cellhost.agent import RunResult

_MAX_PIPED_MB = 16


@click.command("run")
@click.argument("words", nargs=-1, metavar="[PROMPT]")
@agent_options
@click.option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON, the result last.")
def command(words: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Have a model answer a prompt with the home's tools, and print only the answer.

    Text on standard input is added to the prompt. Exits with 1 if the model didn't finish.
    """
    from cellhost.cli.following import STOPS

    prompt = "\n\n".join(filter(str.strip, [" ".join(words), _piped_text()]))
    if not prompt:
        raise click.UsageError("Give a prompt, as an argument or on standard input.")
    try:
        result = _answer(prompt, as_json, options)
    except CellhostError as error:
        if as_json:
            _print_event({"type": "error", "error": str(error)})
        raise
    if result.text and not as_json:
        click.echo(printable(result.text).encode(), nl=not result.text.endswith("\n"))  # UTF-8, whatever the locale.
    if result.stop_reason == "cancelled":
        raise click.exceptions.Exit(130)
    if result.stop_reason in STOPS:
        raise CellhostError(STOPS[result.stop_reason])


def _answer(prompt: str, as_json: bool, options: dict[str, Any]) -> "RunResult":
    from cellhost.cli.following import Follower, ask_on_main_thread

    follower = Follower()
    agent, session_id = open_agent(open_host(approve=ask_on_main_thread), follower.approve, options)
    if as_json or not sys.stderr.isatty():
        show = _print_event if as_json else _print_notice
        return follower.follow(agent, prompt, session_id, show, ask_at_terminal)
    from rich.console import Console

    from cellhost.cli.transcript import Transcript

    with Transcript(Console(stderr=True), agent.host.cell, show_text=False) as transcript:
        return follower.follow(agent, prompt, session_id, transcript.show, transcript.ask)


def _piped_text() -> str:
    if not sys.stdin or sys.stdin.isatty():
        return ""
    data = sys.stdin.buffer.read(_MAX_PIPED_MB * MEGABYTE + 1)
    if len(data) > _MAX_PIPED_MB * MEGABYTE:
        raise CellhostError(f"Standard input is over {_MAX_PIPED_MB} MB. Save it in the workspace, and name the file.")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise CellhostError(f"Standard input isn't UTF-8 text ({error.reason} at byte {error.start}).") from None


def _print_event(event: object) -> None:
    print_json(event, indent=-1)


def _print_notice(event: object) -> None:
    from cellhost.agent import Notice

    if isinstance(event, Notice):
        echo(event.text, err=True)
