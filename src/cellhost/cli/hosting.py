"""Opens the home that the command line names."""

import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import click

from cellhost.cli.output import PrintableFormatter
from cellhost.cli.terminal import ask_at_terminal, warn
from cellhost.errors import CellhostError, did_you_mean
from cellhost.host import Host
from cellhost.records.approvals import Answer, Approval, Approver
from cellhost.records.settings import FILE_NAME, STATE_FOLDER, source_name
from cellhost.records.sources import LoadError, Source
from cellhost.settings.workspace_home import checked_workspace, home_for

_QUIET_START_SECONDS = 0.5
_FEW_CELLS = 30
_TOLD_ON_OPENING = ("settings", "plugin")
"""The stages whose errors concern the whole host, so that every command tells them."""


def named_workspace() -> Path | None:
    workspace = click.get_current_context().find_root().params.get("workspace")
    return checked_workspace(workspace) if workspace else None


def named_home() -> Path | None:
    """To name only a workspace is to name its home."""
    home: Path | None = click.get_current_context().find_root().params["home"]
    return home_for(workspace) if not home and (workspace := named_workspace()) else home


def home_folder() -> Path:
    home = (named_home() or Path()).expanduser()
    if not home.is_dir():
        raise CellhostError(f"There is no folder {home}. `cellhost init {home}` makes a home there.")
    return home.resolve()


def open_host(
    *,
    watch: bool = False,
    approve: Approver | None = ask_at_terminal,
    cache: bool = True,
    wait: bool = True,
) -> Host:
    """A host that closes when the command ends. Faults in its settings and plugins are told on stderr.

    With `wait`, MCP servers get a moment to connect.
    """
    home = home_folder() if named_home() else None
    here = Path.cwd()
    if not home and here.name in ("components", "workspace") and (here.parent / STATE_FOLDER).is_dir():
        raise CellhostError(f"This is a home's {here.name} folder. Run cellhost in {here.parent}, or add --home ..")
    plugins: list[object] = []
    if any(name.startswith("OTEL_") for name in os.environ):
        from cellhost.telemetry import plugins_from_environment

        plugins += plugins_from_environment()
    _show_installs()
    with _LoadingBar() as bar, _without_collecting():
        host = Host(
            home,
            workspace=named_workspace(),
            watch=watch,
            approve=approve,
            plugins=plugins,
            cache=cache,
            on_loading=bar.update,
        )
    click.get_current_context().with_resource(host)
    for error in host.errors():
        if error.stage in _TOLD_ON_OPENING:
            warn(str(error))
    if wait:
        host.wait_for_sources()
        for warning in host.warnings():
            warn(warning)
    return host


def untold_errors(host: Host) -> list[LoadError]:
    """The load errors that `open_host` hasn't printed."""
    return [error for error in host.errors() if error.stage not in _TOLD_ON_OPENING]


def ask_except_installs(answer: Answer | None = None, unless_for: str | None = None) -> Approver:
    """Ask at the terminal, but give `answer` about cells' packages, other than those of the cell `unless_for`."""
    return lambda approval: answer if _is_other_install(approval, unless_for) else ask_at_terminal(approval)


def _is_other_install(approval: Approval, name: str | None) -> bool:
    return approval.kind == "install" and approval.tool.replace("_", "") != (name or "").replace("_", "")


def find_source(host: Host, name: str) -> Source:
    """The source of the tool with this name, or the source with it, or else that of the cell with it."""
    cells, sources = host.cells(), host.sources()
    if name in cells:
        serving = cells[name].source
        for source in sources:
            if source.name == name != serving.name:  # Either guess could give one's rights to the other.
                raise CellhostError(
                    f"{name!r} is the name of {source.origin}, and of a tool in {serving.origin}. "
                    "Give one of those two in its place."
                )
        return serving
    for source in sources:
        if name == source.origin or source_name(name) == source.name:
            return source
    if cell := next((cell for cell in cells.values() if cell.spec.name == name), None):
        return cell.source
    hint = did_you_mean(name, [*cells, *(source.name for source in sources)])
    raise CellhostError(f"There is no cell {name!r}.{hint or ' `cellhost list` shows them.'}")


def require_trust(host: Host) -> None:
    """Changing rights is pointless while the settings that hold them are not applied."""
    if any(error.source == FILE_NAME for error in host.errors()):
        raise CellhostError("Nothing was changed, since the home isn't trusted.")


@contextmanager
def _without_collecting() -> Iterator[None]:
    """What a start builds lasts as long as the command, so looking for garbage in it is wasted, at exit too."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _show_installs() -> None:
    logger, handler = logging.getLogger("cellhost.install"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    handler.setFormatter(PrintableFormatter())
    logger.addHandler(handler)
    click.get_current_context().call_on_close(lambda: logger.removeHandler(handler))


class _LoadingBar(ExitStack):
    """Appears only if loading many cells takes long enough to notice."""

    def __init__(self) -> None:
        super().__init__()
        self._started = monotonic()
        self._bar: Any = None

    def update(self, done: int, total: int) -> None:
        slow = monotonic() - self._started > _QUIET_START_SECONDS and total > _FEW_CELLS
        if self._bar is None and slow and sys.stderr.isatty():
            bar = click.progressbar(length=total, label="Loading cells", show_pos=True, file=sys.stderr)
            self._bar = self.enter_context(bar)
        if self._bar:
            self._bar.update(done - self._bar.pos)
