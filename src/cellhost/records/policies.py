"""What a source may do: its grants, the limits on sizes, and the policy that they add up to."""

import os
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from cellhost.records.hosts import HostRule

MEGABYTE = 1 << 20
MAX_SECONDS = 1e8
"""About three years. A timer can't wait for just any time."""
MAX_MEMORY_MB = 1_000_000_000


class Grant(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Rights beyond a cell's default policy."""

    network: bool = False
    env: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    timeout: Annotated[float, Meta(gt=0, le=MAX_SECONDS)] | None = None
    memory_mb: Annotated[int, Meta(gt=0, le=MAX_MEMORY_MB)] | None = None
    hosts: tuple[str, ...] = ()
    sockets: tuple[str, ...] = ()
    secrets: dict[str, tuple[str, ...]] = {}
    """Each variable, with the hosts that may be sent its value."""

    def __post_init__(self) -> None:
        """Take what Python programs write: lists, `Path`s, or one value for a list of one."""
        for key in ("env", "read", "write", "hosts", "sockets"):
            given = getattr(self, key)
            values = [given] if isinstance(given, str | bytes | os.PathLike) else given
            force_setattr(self, key, tuple(map(os.fsdecode, values)))
        secrets = {name: (hosts,) if isinstance(hosts, str) else tuple(hosts) for name, hosts in self.secrets.items()}
        force_setattr(self, "secrets", {name: hosts for name, hosts in secrets.items() if hosts})
        if not all(name.isascii() and name.isidentifier() for name in secrets):
            raise ValueError("A secret is named by its variable, such as WEATHER_KEY.")
        for host in self.all_hosts:
            HostRule.parse(host)
        for key, most in (("timeout", MAX_SECONDS), ("memory_mb", MAX_MEMORY_MB)):
            if (amount := getattr(self, key)) is not None and not 0 < amount <= most:
                raise ValueError(f"A grant's {key} must be above 0 and at most {most:,.0f}, not {amount}.")

    def __hash__(self) -> int:
        return hash((self.network, self.env, self.read, self.write, self.hosts, self.sockets, frozenset(self.secrets)))

    @property
    def all_hosts(self) -> tuple[str, ...]:
        """`hosts`, and those that `secrets` imply."""
        return tuple(dict.fromkeys((*self.hosts, *(host for hosts in self.secrets.values() for host in hosts))))


class HiddenKey(Struct, frozen=True):
    """A variable whose value a worker can send to some hosts, but never sees."""

    name: str
    placeholder: str
    value: str
    hosts: tuple[str, ...]

    def __repr__(self) -> str:
        return f"HiddenKey({self.name!r}, for {', '.join(self.hosts)})"


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    """The sizes past which input is refused."""

    arguments_mb: Annotated[float, Meta(gt=0, le=2000)] = 16
    result_mb: Annotated[float, Meta(gt=0, le=2000)] = 64
    nesting: Annotated[int, Meta(ge=2, le=200)] = 100
    source_mb: Annotated[float, Meta(gt=0)] = 5
    description_chars: Annotated[int, Meta(ge=100)] = 1024


class Policy(Struct, frozen=True, kw_only=True):
    """What a source's workers may do, resolved from the defaults and its grants. Paths are absolute."""

    backend: str
    """The sandbox that the settings ask for."""
    trusted: bool
    """Whether the source runs in the host."""
    system: tuple[str, ...]
    """Paths that every cell may read: programs, libraries and Python's environment."""
    toolchains: tuple[str, ...] = ()
    """Those of `system` that come from the user's PATH. They are real paths, and count only while they stay so."""
    read: tuple[str, ...]
    write: tuple[str, ...]
    links: tuple[str, ...] = ()
    """The names that some of those were given by, which lead to them through a link."""
    hidden: tuple[str, ...] = ()
    """Files in those folders that it should not be able to open, where the sandbox has a way."""
    network: bool
    hosts: tuple[str, ...] = ()
    """Without `network`, the rules for what it may connect to. `*` is every host."""
    sockets: tuple[str, ...] = ()
    """The real paths of the Unix sockets that it may connect to."""
    hidden_keys: tuple[HiddenKey, ...] = ()
    """`env` has their placeholders, and `hosts` their hosts."""
    env: dict[str, str]
    """A worker's whole environment. For a source in the host, what the home's .env adds to the host's."""
    memory_mb: int
    timeout: float
    load_timeout: float
    idle_timeout: float
    home: str
    workspace: str
    data_dir: str
    log_file: str
    config: dict[str, Any]
    limits: Limits
    git_dir: str | None = None
    """If the workspace is a linked worktree, its git folder in the repository. It is in `write` too."""
    search_path: str = ""
    """Where a backend should look for its own programs. Unlike the PATH in `env`, no cell can write there."""
    python_path: tuple[str, ...]
    """Where a worker's interpreter finds the host's packages."""
    extra_path: tuple[str, ...] = ()
    """The folders of the source's own packages, which come first. They are in `read` too."""
    secrets: tuple[str, ...] = ()
    """The secrets among what the source is handed, which its log masks."""
