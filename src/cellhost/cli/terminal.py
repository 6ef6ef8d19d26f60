"""Talking to the person at the terminal, if there is one."""

import sys
import threading

import click

from cellhost.records.calls import Answer, Approval
from cellhost.toolkit.display import printable

_one_question_at_a_time = threading.Lock()


def warn(text: str) -> None:
    click.echo(f"Warning: {printable(text)}", err=True)


def ask_at_terminal(approval: Approval) -> Answer | None:
    """An `approve` callback that asks on stderr. None if nobody is at a terminal."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return None
    choices = "[o]nce, [a]lways or [N]o" if approval.can_remember else "[y]es or [N]o"
    with _one_question_at_a_time:
        click.echo(f"{printable(approval.question)} {choices}: ", nl=False, err=True)
        answer = sys.stdin.readline().strip().lower()
    if approval.can_remember and answer in ("a", "always"):
        return "always"
    return answer in ("y", "yes", "o", "once")
