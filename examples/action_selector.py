"""A plugin by which calls name their command in `action`. That leaves `command` free as a parameter's name."""

from collections.abc import Generator

from cellhost import CellSpec, ToolSpec, hookimpl


@hookimpl(wrapper=True)
def cellhost_plan_tools(spec: CellSpec) -> Generator[None, list[ToolSpec], list[ToolSpec]]:
    tools = yield
    # A command that has a parameter of that name, as `file.fs` does, keeps its tool as it is.
    taken = {command.name for command in spec.commands if "action" in (command.schema or {}).get("properties", ())}
    return [ToolSpec(tool.name, tool.commands, "action") if taken.isdisjoint(tool.commands) else tool for tool in tools]
