"""What the host tells the fork server and its workers, before the usual protocol begins."""

from msgspec import Struct

SPARES = 2
"""How many workers a server keeps forked ahead."""
INTERRUPT = b"!"
"""On the control socket: have the worker say where it is, and die."""
READY = b"."
SAFE_PATH = "cellhost"
"""As PYTHONSAFEPATH: leave the current folder off the import path, but not the folder of a script."""


class Setup(Struct):
    """For the server, once: what all its workers have in common."""

    abi: int
    system: tuple[str, ...]


class WorkerLimits(Struct, array_like=True):
    """For the server: what it must know to answer for one worker. Later workers inherit its memory."""

    write: tuple[str, ...]
    granted_write: tuple[str, ...]
    """Real paths when the host checked them. Another cell may have put a link there since."""
    memory_mb: int


class WorkerPolicy(Struct, array_like=True):
    """For the worker alone, since it may hold secrets. `system` is None if it is the server's."""

    limits: WorkerLimits
    read: tuple[str, ...]
    granted_read: tuple[str, ...]
    network: bool
    env: dict[str, str]
    workspace: str
    home: str
    system: tuple[str, ...] | None
    hidden: tuple[bytes, ...]
    """As bytes, since a name that a cell has chosen needn't be UTF-8."""
    command: list[str] | None
    """A program to run in place of a cell. The worker says `READY` on the wire, and is sent its streams there."""


class Exit(Struct, array_like=True):
    """For the host: the exit status, and why the server killed the worker, if it did."""

    status: int
    reason: str = ""
