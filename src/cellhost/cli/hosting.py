"""Opens the home that the command line names."""

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from time import monotonic
from typing import Any

import click

from cellhost.cli.terminal import ask_at_terminal, printable
from cellhost.context import Approver
from cellhost.errors import CellhostError
from cellhost.host import Host

_QUIET_START_SECONDS = 0.5


def named_home() -> Path | None:
    home: Path | None = click.get_current_context().find_root().params["home"]
    return home


def open_host(
    *, watch: bool = False, approve: Approver | None = ask_at_terminal, plugins: Iterable[object] = ()
) -> Host:
    """A host that closes when the command ends. Faults in its settings and plugins are told on stderr."""
    if (home := named_home()) and not home.expanduser().is_dir():
        raise CellhostError(f"There is no folder {home}. `cellhost --home {home} init` makes one.")
    with _LoadingBar() as bar:
        host = Host(home, watch=watch, approve=approve, plugins=plugins, on_loading=bar.update)
    for error in host.errors():
        if error.stage in ("settings", "plugin"):
            click.echo(f"Warning: {printable(str(error))}", err=True)
    return click.get_current_context().with_resource(host)


class _LoadingBar(ExitStack):
    """Appears only if loading takes long enough to notice."""

    def __init__(self) -> None:
        super().__init__()
        self._started = monotonic()
        self._bar: Any = None

    def update(self, done: int, total: int) -> None:
        if self._bar is None and monotonic() - self._started > _QUIET_START_SECONDS and sys.stderr.isatty():
            bar = click.progressbar(length=total, label="Loading cells", show_pos=True, file=sys.stderr)
            self._bar = self.enter_context(bar)
        if self._bar:
            self._bar.update(done - self._bar.pos)
