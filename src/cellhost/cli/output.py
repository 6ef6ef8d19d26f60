"""JSON for scripts, and tables for people."""

import logging
import sys
import threading
import warnings
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click
import msgspec

from cellhost.system.display import printable, printable_json

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def print_json(value: object, indent: int = 2) -> None:
    text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    click.echo(printable_json(text).encode())


def echo(text: object = "", *, err: bool = False, nl: bool = True) -> None:
    """`click.echo`, safe for a terminal."""
    click.echo(printable(str(text)), err=err, nl=nl)


class PrintableFormatter(logging.Formatter):
    """For log records that go to a terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def guard_stderr() -> None:
    """Make what Python prints by itself safe too: log records that nothing handles, warnings and tracebacks."""

    def show_exception(error: BaseException | None) -> None:
        import traceback

        if not isinstance(error, SystemExit):
            echo("".join(traceback.format_exception(error)), err=True, nl=False)

    def show_warning(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: object) -> None:
        echo(warnings.formatwarning(message, category, filename, lineno), err=True, nl=False)

    if logging.lastResort:
        logging.lastResort.setFormatter(PrintableFormatter())
    warnings.showwarning = show_warning  # type: ignore[assignment]
    sys.excepthook = lambda kind, error, trace: show_exception(error)
    threading.excepthook = lambda failure: show_exception(failure.exc_value)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], style: str = "bold") -> "Table":
    """Cells are shown as they are, never read as markup. `style` is the first column's."""
    from rich.box import SIMPLE_HEAD
    from rich.table import Table
    from rich.text import Text

    result = Table(box=SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, heading in enumerate(headings):
        result.add_column(heading, overflow="fold", style="" if index else style)
    for row in rows:
        result.add_row(*(Text(printable(text)) for text in row))
    return result


def plain_console() -> "Console":
    """One that prints text as it is, since a cell or a model may have written it."""
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False)


def show(*things: object) -> None:
    console = plain_console()
    for thing in things:
        console.print(printable(thing), soft_wrap=True) if isinstance(thing, str) else console.print(thing)
