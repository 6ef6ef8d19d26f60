"""The default plugin that builds one command's schema from its signature and docstring."""

from cellhost.records.hooks import hookimpl
from cellhost.records.specs import CommandSpec, ParameterSpec, Schema
from cellhost.schema.portable import map_subschemas, portable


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
    schema = _closed(portable(parameter.schema))
    texts = dict.fromkeys(filter(None, [parameter.description, schema.get("description")]))
    return schema | {"description": " ".join(texts) or parameter.name}


def _closed(schema: Schema) -> Schema:
    """A record refuses unknown fields, so that a misspelt one is never silently left at its default."""
    return map_subschemas(schema, _closed) | (
        {"additionalProperties": schema.get("additionalProperties", False)} if "properties" in schema else {}
    )
