"""The messages between the host and a worker. The host decodes each by its type and trusts none."""

from enum import IntEnum
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Schema = dict[str, Any]
Stage = Literal[
    "plugin", "settings", "discover", "install", "sandbox", "import", "init", "describe", "schema", "register"
]


class Kind(IntEnum):
    """What a frame holds."""

    BOOT = 1
    DESCRIPTION = 2
    REQUEST = 3
    PROGRESS = 4
    RESULT = 5
    FAILURE = 6


class ParameterSpec(Struct, frozen=True, omit_defaults=True):
    """One parameter of a command. `schema` is the JSON Schema of its type, with its default if it has one."""

    name: str
    schema: Schema
    required: bool = False
    description: str = ""


class CommandSpec(Struct, frozen=True, omit_defaults=True):
    """One command. `summary` is the docstring's opening paragraph.

    `schema` is the whole command's JSON Schema. A source that already has one, such as an MCP server, sets
    it in place of `parameters`. Otherwise the host fills it in from `cellhost_build_schema`.
    """

    name: str
    docstring: str = ""
    parameters: tuple[ParameterSpec, ...] = ()
    needs_approval: bool = False
    summary: str = ""
    schema: Schema | None = None


class Grant(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Rights beyond a cell's default policy."""

    network: bool = False
    env: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    timeout: Annotated[float, Meta(gt=0)] | None = None
    memory_mb: Annotated[int, Meta(gt=0)] | None = None


class CellSpec(Struct, frozen=True, omit_defaults=True):
    """A cell as plain data. `class_name` tells it from the other cells of its source."""

    name: str
    class_name: str
    docstring: str = ""
    commands: tuple[CommandSpec, ...] = ()
    concurrency: Annotated[int, Meta(ge=1)] = 1
    needs: Grant = Grant()
    credentials: dict[str, str] = {}
    resources: dict[str, float] = {}
    background: bool = False
    warnings: tuple[str, ...] = ()


class Problem(Struct, frozen=True, omit_defaults=True):
    """Why a source, or one class in it, didn't load. `wanted` is a grant that would have let it."""

    stage: Stage
    message: str
    wanted: Grant | None = None


class Description(Struct, frozen=True, omit_defaults=True):
    """What a worker found. `imported` lists the editable files that it read, which can outdate it."""

    cells: tuple[CellSpec, ...] = ()
    problems: tuple[Problem, ...] = ()
    imported: tuple[str, ...] = ()


class Limits(Struct, frozen=True, forbid_unknown_fields=True):
    """The sizes past which input is refused."""

    arguments_mb: Annotated[float, Meta(gt=0, le=2000)] = 16
    result_mb: Annotated[float, Meta(gt=0, le=2000)] = 64
    nesting: Annotated[int, Meta(ge=2, le=200)] = 100
    source_mb: Annotated[float, Meta(gt=0)] = 5
    description_chars: Annotated[int, Meta(ge=100)] = 1024


MEGABYTE = 1 << 20
BACKGROUND = "(background)"
"""The command that stands for `run_in_background`. No method can have this name."""


class Boot(Struct, frozen=True, kw_only=True):
    """All that a worker needs to load a source. `files` maps a path under `root` to its bytes."""

    module: str
    class_name: str | None
    root: str
    files: dict[str, bytes]
    config: dict[str, Any]
    data_dir: str
    workspace: str
    search_path: tuple[str, ...] = ()
    load_timeout: float = 0
    limits: Limits = Limits()


class Request(Struct, array_like=True):
    class_name: str
    command: str
    arguments: dict[str, Any]
    session_id: str | None
    platform_context: dict[str, Any] | None


class Progress(Struct, frozen=True):
    """A command's word on how it is doing."""

    message: str = ""
    done: float | None = None
    total: float | None = None


class Failure(Struct, frozen=True, omit_defaults=True):
    """A command that raised. `wanted` is a grant that would have let it go on."""

    error_type: Literal["unknown_command", "invalid_arguments", "exception", "denied", "timeout", "too_large"]
    message: str
    traceback: str = ""
    wanted: Grant | None = None
    details: dict[str, Any] = {}
