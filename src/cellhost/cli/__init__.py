"""The `cellhost` command. A subcommand's module is imported only when it runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import click

from cellhost.errors import CellhostError, did_you_mean
from cellhost.system.display import printable
from cellhost.version import __version__


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        files = os.listdir(Path(__file__).with_name("commands"))
        return sorted(name.removesuffix(".py") for name in files if name.endswith(".py") and name[0] != "_")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (names := self.list_commands(ctx)):
            ctx.fail(f"No such command {cmd_name!r}.{did_you_mean(cmd_name, names)}")
        command: click.Command = import_module(f"cellhost.cli.commands.{cmd_name}").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Take --home and --workspace after the subcommand too."""
        first: list[str] = []
        rest: list[str] = []
        words = iter(args)
        for word in words:
            if word.partition("=")[0] in ("--home", "--workspace"):
                first += [word, *islice(words, 0 if "=" in word else 1)]
            else:
                rest += [word, *words] if word == "--" else [word]
        with _told_plainly():
            return super().parse_args(ctx, first + rest)

    def invoke(self, ctx: click.Context) -> Any:
        from cellhost.cli.output import guard_stderr

        guard_stderr()
        with _told_plainly():
            return super().invoke(ctx)


@contextmanager
def _told_plainly() -> Iterator[None]:
    """Turn a fault that the user can fix into one message, which is safe for a terminal."""
    try:
        yield
    except CellhostError as error:
        raise click.ClickException(printable(str(error))) from None
    except click.ClickException as error:
        if (safe := printable(message := error.format_message())) == message:
            raise
        kind = click.UsageError if isinstance(error, click.UsageError) else click.ClickException
        raise kind(safe) from None
    except OSError as error:
        if error.filename is None:
            raise
        raise click.ClickException(printable(f"{error.filename}: {error.strerror}.")) from None


@click.group("cellhost", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder with settings.yaml and components/. [default: the current one]",
)
@click.option(
    "--workspace",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to work in. Without --home, it gets a home of its own in your data folder.",
)
@click.version_option(__version__, prog_name="cellhost")
def main(home: Path | None, workspace: Path | None) -> None:
    """Give a model tools: save a Python class, and it runs confined by the kernel."""
