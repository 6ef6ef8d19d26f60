"""Where cells come from, and what the registry makes of them."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from cellhost.records.policies import Policy
from cellhost.records.specs import CellSpec, Stage, ToolSpec


class OwnSandbox(Protocol):
    """A `Sandbox` that a source brings with it, as the layers below the sandboxes see it."""

    confines: bool
    reentrant: bool


class LoadError(Struct, frozen=True):
    """Why something isn't served. `source` is a `Source.origin`, a plugin's name or settings.yaml."""

    source: str
    stage: Stage
    message: str

    def __str__(self) -> str:
        place = "" if self.message.startswith(self.source) else f"{self.source}: "
        return f"{place}{self.message} [{self.stage}]"


class Source(Struct, frozen=True, kw_only=True):
    """Something that defines cells, and how to import it."""

    name: str
    """The name of the file, folder or entry point. `whitelist`, `grants` and `cells` go by it."""
    origin: str
    """Where it comes from, in words that tell it from every other source."""
    module: str = ""
    class_name: str | None = None
    """The one class to load. None loads every public cell in the module."""
    kind: str = "plugin"
    """A label for people, and for its data and logs: `builtin`, `folder`, `package`, `mcp`, or a plugin's word."""
    rank: int = 3
    """Tools are listed by rank. The built-ins have 0, the folder 1, and packages 2."""
    built_in: bool = False
    """Whether it is a part of cellhost, which runs in the host and may have a reserved name."""
    in_components: bool = False
    """Whether its code is in the home's components folder, so that the settings may name it by its path."""
    listed: bool = False
    """Whether `enabled_components` records its cells, and with `auto_enable: false` decides if they load."""
    state_name: str = ""
    """The name of its data folder and its log. By default they go by `origin`."""
    revision: str = ""
    """The source is loaded again when this changes, so it must cover `files`."""
    root: str = ""
    files: dict[str, bytes] = {}
    """The modules of the package `components`, by path under `root`. Empty for an installed module."""
    read: tuple[str, ...] = ()
    """Its own files and folders, which its workers may read."""
    hidden: tuple[str, ...] = ()
    """Real paths of files that its workers may not open, though they lie in a folder that they may."""
    data_only: bool = False
    """Whether it works only on the data that it is sent, as a parser does, and so gets no workspace and no rights."""
    paths: tuple[str, ...] = ()
    """The files and folders that `files` came from. A reload of one of them waits for this source."""
    requirements: tuple[str, ...] = ()
    """The packages that its PEP 723 block asks for."""
    sandbox: OwnSandbox | None = None
    """Its own way to run, in place of `cellhost_open_sandbox`."""
    error: str | None = None
    """Why this revision can't load. The last good one serves meanwhile."""
    pending: bool = False
    """Whether `error` only says that the source is still starting, so that it is worth a short wait."""


class WatchedFolder(Struct, frozen=True):
    """A folder whose changes, at any depth, make a watching host reload at once."""

    path: Path
    matters: Callable[[Path], bool]
    """Whether a change at this path, of a file or a folder, could change the plugin's sources."""
    list_files: Callable[[], Iterable[str]]
    """The absolute paths of the files that matter, which are polled for the changes that send no event."""


class CellInfo(Struct, frozen=True, kw_only=True):
    """A cell as one tool serves it. By default a cell gives one tool, with all of its commands."""

    name: str
    """The tool's name. By default it is `spec.name`, made legal for providers."""
    spec: CellSpec
    """The cell, with only this tool's commands."""
    source: Source
    policy: Policy
    definition: dict[str, Any]
    confined: bool
    selector: str | None = "command"
    """The argument that names a call's command. None if the only command has a parameter of that name."""
    overlapping: tuple[ToolSpec, ...] = ()
    """The cell's other tools that share a command with this one."""
    load_error: str | None = None
    """Why the newest edit isn't the version that serves."""
    unavailable: str | None = None
    """What to set before the cell can work. Until then it stays out of `Host.tools()`."""


class RegistryChange(Struct, frozen=True):
    """The names of the tools that one new version touched. All are empty if only the errors changed."""

    version: int
    added: tuple[str, ...] = ()
    updated: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
