"""Talking to the person at the terminal, if there is one."""

import sys
import threading
from collections import deque
from collections.abc import Callable

import click

from cellhost.cli.output import echo
from cellhost.records.approvals import Answer, Approval
from cellhost.system.display import printable

_one_question_at_a_time = threading.Lock()
_held_back: deque[Callable[[], object]] = deque()


def warn(text: str) -> None:
    echo(f"Warning: {text}", err=True)


def ask_at_terminal(approval: Approval) -> Answer | None:
    """An `approve` callback that asks on stderr. None if nobody is at a terminal."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return None
    choices = "[o]nce, [a]lways or [N]o" if approval.can_remember else "[y]es or [N]o"
    # A question quotes cells and models, so only its own first and last lines start at the margin.
    question, *details = printable(approval.question).rstrip("\n").split("\n")
    body = "".join(f"\n  {line}" for line in details) + "\n" if details else " "
    try:
        with _one_question_at_a_time:
            _discard_typeahead()
            prompt = f"{click.style('cellhost asks:', bold=True)} {question}{body}{click.style(choices, bold=True)}: "
            click.echo(prompt, nl=False, err=True)
            answer = sys.stdin.readline().strip().lower()
    finally:
        _show_held_back()
    if approval.can_remember and answer in ("a", "always"):
        return "always"
    return answer in ("y", "yes", "o", "once")


def show_between_questions(show: Callable[[], object]) -> None:
    """Call `show` now or, if a question is waiting, once that has its answer."""
    _held_back.append(show)
    _show_held_back()


def _show_held_back() -> None:
    while _held_back and _one_question_at_a_time.acquire(blocking=False):
        try:
            if _held_back:
                _held_back.popleft()()
        finally:
            _one_question_at_a_time.release()


def _discard_typeahead() -> None:
    """What was typed before the question appeared is no answer to it."""
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
