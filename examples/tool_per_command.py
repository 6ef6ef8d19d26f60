"""A plugin that gives a tool for each command, such as `notes_add`, which small models call more surely."""

from cellhost import CellSpec, ToolSpec, hookimpl


@hookimpl
def cellhost_plan_tools(spec: CellSpec) -> list[ToolSpec] | None:
    if len(spec.commands) == 1:
        return None
    return [ToolSpec(f"{spec.name}_{command.name}", (command.name,)) for command in spec.commands]
