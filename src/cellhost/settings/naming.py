"""How the settings name a cell."""

from cellhost.records.settings import Settings, source_name
from cellhost.records.sources import CellInfo
from cellhost.records.specs import CommandSpec


def sources_with_rights(settings: Settings) -> dict[str, str]:
    """Each source that the settings give rights to, with the key that does."""
    sandbox = settings.sandbox
    keys = {"cells": [*settings.cells], "sandbox.grants": [*sandbox.grants], "sandbox.whitelist": [*sandbox.whitelist]}
    return {source_name(name): key for key, names in keys.items() for name in names}


def listing_of(cell: CellInfo) -> str:
    """A cell's entry in `enabled_components`."""
    return f"{cell.source.module}.{cell.spec.key}"


def module_of(listing: str) -> str:
    return listing.rpartition(".")[0]


def names_of(cell: CellInfo, command: str | None = None) -> tuple[str, ...]:
    """A restriction holds by whichever name the user knows a command, or with None any of this tool's."""
    others = (tool.name for tool in cell.overlapping if command is None or command in tool.commands)
    return cell.name, cell.spec.name, cell.source.name, listing_of(cell), *others


def needs_approval(cell: CellInfo, command: CommandSpec, settings: Settings) -> bool:
    marked = settings.require_approval
    names = names_of(cell, command.name) if marked else ()
    return command.needs_approval or any(name in marked or f"{name}.{command.name}" in marked for name in names)
