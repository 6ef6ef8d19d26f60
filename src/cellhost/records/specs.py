"""A source as a worker describes it: its cells, their commands, and what failed to load."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from cellhost.records.policies import Grant

Schema = dict[str, Any]


Stage = Literal[
    "plugin", "settings", "discover", "install", "sandbox", "import", "init", "describe", "schema", "register"
]


BACKGROUND = "(background)"
"""The command that stands for `run_in_background`. No method can have this name."""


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
    added: Schema | None = None
    """The patterns, formats and other rules that plugins added. The host alone sets it, and enforces them."""


class CellSpec(Struct, frozen=True, omit_defaults=True):
    """A cell as plain data."""

    name: str
    class_name: str = ""
    """For people to read. Not every cell is a class."""
    docstring: str = ""
    commands: tuple[CommandSpec, ...] = ()
    concurrency: Annotated[int, Meta(ge=1)] = 1
    needs: Grant = Grant()
    credentials: dict[str, str] = {}
    resources: dict[str, float] = {}
    background: bool = False
    warnings: tuple[str, ...] = ()
    key: str = ""
    """What tells it from the other cells of its source, through any edit. By default its class's name, or its own."""

    def __post_init__(self) -> None:
        if not self.key:
            force_setattr(self, "key", self.class_name or self.name)


class ToolSpec(Struct, frozen=True):
    """One of the tools that a cell gives. It can run only these commands."""

    name: str
    commands: tuple[str, ...]
    selector: str = "command"
    """The argument in which a call names its command. With one command, a call needn't."""


class Problem(Struct, frozen=True, omit_defaults=True):
    """Why a source, or one class in it, didn't load. `wanted` is a grant that would have let it."""

    stage: Stage
    message: str
    wanted: Grant | None = None
    starved: bool = False
    """Whether it ran out of time because other programs had the CPU."""


class Description(Struct, frozen=True, omit_defaults=True):
    """What a worker found. `imported` lists the editable files that it read, which can outdate it."""

    cells: tuple[CellSpec, ...] = ()
    problems: tuple[Problem, ...] = ()
    imported: tuple[str, ...] = ()
