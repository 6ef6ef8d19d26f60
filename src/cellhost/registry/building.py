"""Makes a cell's tools, by the hooks that build its schemas, plan its tools and define each."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from cellhost.errors import CellhostError
from cellhost.plugins import Plugins
from cellhost.records.policies import Policy
from cellhost.records.specs import CellSpec, CommandSpec, ToolSpec
from cellhost.schema.additions import with_additions
from cellhost.schema.portable import portable
from cellhost.schema.soundness import check_sound
from cellhost.schema.tool import parameter_names

_HOOKS = ("cellhost_build_schema", "cellhost_plan_tools", "cellhost_build_tool")


class Built(NamedTuple):
    """One tool. `CellInfo` explains each field."""

    spec: CellSpec
    definition: dict[str, Any]
    selector: str | None
    overlapping: tuple[ToolSpec, ...] = ()

    @property
    def name(self) -> str:
        return str(self.definition["function"]["name"])


class ToolBuilder:
    def __init__(self, plugins: Plugins) -> None:
        self._hook = plugins.hook
        self.is_default = all(map(plugins.has_only_default, _HOOKS))
        """Whether no other plugin has a say, so that the same cell always gives the same tools."""

    def build(self, written: CellSpec, policy: Policy) -> tuple[Built, ...]:
        spec = replace(written, commands=tuple(self._with_schema(written, command) for command in written.commands))
        plan = self._plan(spec)
        tools = [self._define(written, spec, planned, policy) for planned in plan]
        names = [tool.name for tool in tools]  # A definition may rename its tool.
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise CellhostError(f"Plugins gave {spec.name} two tools named {twice!r}.")
        plan = [replace(planned, name=name) for planned, name in zip(plan, names, strict=True)]
        return tuple(tool._replace(overlapping=_overlapping(own, plan)) for tool, own in zip(tools, plan, strict=True))

    def _with_schema(self, spec: CellSpec, command: CommandSpec) -> CommandSpec:
        schema = portable(self._hook.cellhost_build_schema(spec=spec, command=command))
        check_sound(command.name, schema)
        return replace(command, schema=schema, added=None)

    def _plan(self, spec: CellSpec) -> list[ToolSpec]:
        plan = self._hook.cellhost_plan_tools(spec=spec)
        if not (isinstance(plan, list | tuple) and plan and all(isinstance(tool, ToolSpec) for tool in plan)):
            raise CellhostError(f"cellhost_plan_tools must give {spec.name} a list of at least one ToolSpec.")
        known = [command.name for command in spec.commands]
        for tool in plan:
            if not (tool.commands and {*tool.commands}.issubset(known)):
                raise CellhostError(
                    f"A plugin gave the tool {tool.name} the commands {tool.commands!r}. "
                    f"It must have one or more of: {', '.join(known)}."
                )
        return list(plan)

    def _define(self, written: CellSpec, whole: CellSpec, tool: ToolSpec, policy: Policy) -> Built:
        spec = replace(whole, commands=tuple(command for command in whole.commands if command.name in tool.commands))
        schemas = {command.name: command.schema for command in spec.commands}
        definition = self._hook.cellhost_build_tool(spec=spec, tool=tool, schemas=schemas, policy=policy)
        if not self.is_default:
            spec = with_additions(written, spec, definition)
        is_parameter = len(spec.commands) == 1 and tool.selector in parameter_names(spec)
        return Built(spec, definition, None if is_parameter else tool.selector)


def _overlapping(tool: ToolSpec, tools: list[ToolSpec]) -> tuple[ToolSpec, ...]:
    return tuple(other for other in tools if other is not tool and not {*tool.commands}.isdisjoint(other.commands))
