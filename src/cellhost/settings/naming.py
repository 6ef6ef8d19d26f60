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


def names_of(cell: CellInfo) -> tuple[str, ...]:
    """A restriction holds by whichever name the user knows the cell."""
    return cell.name, cell.source.name, listing_of(cell)


def needs_approval(cell: CellInfo, command: CommandSpec, settings: Settings) -> bool:
    marked = settings.require_approval
    by_settings = marked and any(name in marked or f"{name}.{command.name}" in marked for name in names_of(cell))
    return bool(by_settings) or command.needs_approval
