import sys
from typing import Any

import click

from cellhost.cli.agent_options import agent_options, open_agent
from cellhost.cli.hosting import open_host
from cellhost.errors import CellhostError


@click.command("chat")
@agent_options
def command(**options: Any) -> None:
    """Talk with a model that has the home's tools. Scheduled tasks run while the chat is open."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise CellhostError("`cellhost chat` needs a terminal. In a script or a pipe, use `cellhost run`.")
    from cellhost.cli.chatting import Chat
    from cellhost.cli.following import Follower, ask_on_main_thread

    host, follower = open_host(watch=True, approve=ask_on_main_thread), Follower()
    agent, session_id = open_agent(host, follower.approve, options)
    Chat(host, agent, follower, session_id).run()
