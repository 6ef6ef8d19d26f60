import logging
import signal
import threading
from contextlib import suppress

import click

from cellhost.cli.hosting import open_host
from cellhost.cli.output import echo
from cellhost.errors import CellhostError, is_failure
from cellhost.schema.addressing import address


@click.command("scheduler")
def command() -> None:
    """Run the home's scheduled tasks until stopped, and print how each run ends."""
    host = open_host(watch=True)
    # The user's own command only counts the tasks, so `require_approval` mustn't keep a service from starting.
    tool, selection = address(host.cells(), "scheduler", "list")
    tasks = host.call(tool, selection | {"limit": 1}, approve=lambda approval: True)
    if is_failure(tasks):
        disabled = "scheduler" in host.settings.disabled_components
        raise CellhostError("Take scheduler out of `disabled_components` first." if disabled else tasks["error"])
    log = logging.getLogger("cellhost.cells.scheduler")
    log.setLevel(logging.INFO)
    log.addHandler(_Echo())
    with suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        host.start_background()
        echo(f"Running the scheduled tasks of {host.home} ({tasks['count']} now). Ctrl-C stops.", err=True)
        threading.Event().wait()


class _Echo(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # Tasks go on when nobody reads.
            echo(self.format(record).replace("\n", "\n    "))  # No line of an answer can pass for a record.
