"""The options that `run` and `chat` share, and the loop that they describe."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from cellhost.errors import CellhostError, did_you_mean
from cellhost.records.approvals import Approver

if TYPE_CHECKING:
    from cellhost.agent import AgentLoop
    from cellhost.host import Host

_Command = TypeVar("_Command", bound=Callable[..., Any])
_OPTIONS = [
    click.option("-m", "--model", metavar="NAME", help="The model. [default: model.name in settings.yaml]"),
    click.option("--api", metavar="NAME", help="responses, chat or a plugin's. [default: model.api]"),
    click.option("-s", "--session", metavar="ID", help="Continue, or start, the stored conversation of this name."),
    click.option("-c", "--continue", "latest", is_flag=True, help="Continue the latest stored conversation."),
    click.option("-t", "--tools", metavar="A,B", multiple=True, help="Offer only these tools. '' offers none."),
    click.option("--system", metavar="TEXT", help="Replace the default system prompt."),
    click.option("--max-steps", type=click.IntRange(1), metavar="N", help="The most replies for one prompt."),
    click.option("--no-stream", is_flag=True, help="Ask for whole replies, from a server that can't stream."),
]


def agent_options(command: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def open_agent(host: "Host", approve: Approver, options: dict[str, Any]) -> tuple["AgentLoop", str | None]:
    """The loop, and the conversation that the options name."""
    from cellhost.agent import AgentLoop

    if options["latest"] and options["session"]:
        raise click.UsageError("Give --session or --continue, not both.")
    agent = AgentLoop(
        host,
        options["model"],
        api=options["api"],
        system_prompt=options["system"],
        tools=_tool_names(host, options["tools"]) if options["tools"] else None,
        approve=approve,
        max_steps=options["max_steps"],
        request_options={"stream": False} if options["no_stream"] else None,
    )
    if not options["latest"]:
        return agent, options["session"]
    if not (recent := agent.conversations.recent(1)):
        raise CellhostError("There is no stored conversation to continue. `cellhost chat` or --session starts one.")
    return agent, recent[0].session_id


def split_names(lists: tuple[str, ...]) -> list[str]:
    """The names in an option that may be repeated, and that takes commas or spaces between them."""
    return " ".join(lists).replace(",", " ").split()


def _tool_names(host: "Host", lists: tuple[str, ...]) -> list[str]:
    names, cells = split_names(lists), host.cells()
    for name in names:
        if name not in cells:
            raise CellhostError(f"There is no tool {name!r}.{did_you_mean(name, cells)} `cellhost list` shows them.")
        if unavailable := cells[name].unavailable:
            raise CellhostError(unavailable)
    return names
