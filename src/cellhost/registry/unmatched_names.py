"""Finds names in the settings that match nothing, since a misspelt restriction restricts nothing."""

from collections.abc import Iterable, Iterator

from cellhost.errors import did_you_mean
from cellhost.records.settings import FILE_NAME, Settings, source_name
from cellhost.records.sources import CellInfo, Source
from cellhost.settings.naming import listing_of, names_of


def unmatched_names(
    settings: Settings, cells: Iterable[CellInfo], sources: Iterable[Source], plugins: Iterable[str]
) -> Iterator[str]:
    """`cells` includes those that are switched off."""
    cells, source_names = list(cells), {source.name for source in sources}
    tools = source_names.union(
        *map(names_of, cells if settings.disabled_components or settings.require_approval else ())
    )
    commands = (
        f"{name}.{item.name}" for cell in cells for item in cell.spec.commands for name in names_of(cell, item.name)
    )
    listed = () if settings.auto_enable else settings.enabled_components
    checks = [
        ("disabled_components", settings.disabled_components, tools),
        ("require_approval", settings.require_approval, tools.union(commands) if settings.require_approval else tools),
        ("blocked_plugins", settings.blocked_plugins, {*plugins}),
        ("enabled_components", listed, {*map(listing_of, cells)} if listed else set()),
        ("sandbox.whitelist", [*map(source_name, settings.sandbox.whitelist)], source_names),
        ("sandbox.grants", settings.sandbox.grants, source_names),
        ("cells", settings.cells, source_names),
    ]
    if settings.file.with_suffix(".yml").exists():
        yield f"settings.yml isn't read. The settings go in {FILE_NAME}."
    for key, names, known in checks:
        for name in names:
            if name not in known:
                yield f"{FILE_NAME}: {key}: nothing is called {name!r}.{_hint(key, name, known, cells)}"


def _hint(key: str, name: str, known: set[str], cells: list[CellInfo]) -> str:
    if key == "enabled_components":
        return " Write it as components.<file>.<Class>."
    for cell in cells:
        if cell.name == name:
            return f" This key goes by the source's name, {cell.source.name!r}."
    return did_you_mean(name, known)
