"""The default plugin that builds one command's schema from its signature and docstring."""

from cellhost.hookspecs import hookimpl
from cellhost.schema.portable import portable
from cellhost.worker.protocol import CommandSpec, ParameterSpec, Schema


@hookimpl
def cellhost_build_schema(command: CommandSpec) -> Schema:
    if command.schema is not None:
        return command.schema
    return {
        "type": "object",
        "properties": {parameter.name: _property(parameter) for parameter in command.parameters},
        "required": [parameter.name for parameter in command.parameters if parameter.required],
        "additionalProperties": False,
    }


def _property(parameter: ParameterSpec) -> Schema:
    schema = portable(parameter.schema)
    schema["description"] = parameter.description or schema.get("description") or parameter.name
    return schema
