"""What the host tells the fork server and its workers, before the usual protocol begins."""

from msgspec import Struct

from cellhost.records.policies import Grant

SPARES = 2
"""How many workers a server keeps forked ahead."""
INTERRUPT = b"!"
"""On the control socket: have the worker say where it is, and die."""
READY = b"."
ASK_REFUSED = 0x63656C6C
"""As the level of `getsockopt`: have the broker give the `Grant` for the connections that it has refused.

In place of an option stands the time since when, in microseconds of `time.monotonic`.
"""
SAFE_PATH = "cellhost"
"""As PYTHONSAFEPATH: leave the current folder off the import path, but not the folder of a script."""


class Setup(Struct):
    """For the server, once: what all its workers have in common."""

    abi: int
    system: tuple[str, ...]
    toolchains: tuple[str, ...] = ()


class WorkerLimits(Struct, array_like=True):
    """For the server: what it must know to answer for one worker. Later workers inherit its memory."""

    write: tuple[str, ...]
    granted_write: tuple[str, ...]
    """Real paths when the host checked them. Another cell may have put a link there since."""
    memory_mb: int
    network: bool = False
    hosts: tuple[str, ...] = ()
    """With these comes a descriptor, which leads to the host's proxy."""
    sockets: tuple[str, ...] = ()


class WorkerPolicy(Struct, array_like=True):
    """For the worker alone, since it may hold secrets. `system` is None if it is the server's."""

    limits: WorkerLimits
    read: tuple[str, ...]
    granted_read: tuple[str, ...]
    links: tuple[str, ...]
    network: bool
    env: dict[str, str]
    workspace: str
    home: str
    system: tuple[str, ...] | None
    hidden: tuple[bytes, ...]
    """As bytes, since a name that a cell has chosen needn't be UTF-8."""
    command: list[str] | None
    """A program to run in place of a cell. The worker says `READY` on the wire, and is sent its streams there."""
    does_work: bool
    """False for a worker that only describes its source, and goes without the namespaces unless it has them already."""
    authorities: str = ""
    """The certificates that it should trust, if not the system's."""
    toolchains: tuple[str, ...] = ()
    """It goes with `system`."""


class Exit(Struct, array_like=True):
    """For the host: the exit status, and why the server killed the worker, if it did."""

    status: int
    reason: str = ""
    wanted: Grant | None = None
    discarded: tuple[str, ...] = ()


class Connect(Struct, array_like=True):
    """For the proxy, with the far end of a worker's socket, whose first `filler` bytes aren't the worker's."""

    number: int
    host: str
    port: int
    filler: int
    is_guarded: bool
    """Whether the toolkit's guard has left it to the proxy to check where the name leads."""


class Connected(Struct, array_like=True):
    """For the server: 0 or why it failed, and the host that a grant would have to name."""

    number: int
    error: int
    wanted: str = ""
