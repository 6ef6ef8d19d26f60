"""Decides which of the discovered sources are loaded, and which of their cells the settings let serve."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from cellhost.discovery.reserved import BUILTIN_CELLS, BUILTIN_SOURCES, builtin_source
from cellhost.records.settings import Settings
from cellhost.records.sources import CellInfo, LoadError, Source
from cellhost.settings.naming import listing_of, module_of, names_of


class Selection(NamedTuple):
    sources: dict[str, Source]
    """By origin."""
    errors: list[LoadError]
    shared_names: frozenset[str]
    """Names that several sources have. None of them gets the rights that go with the name."""


def select(discovered: list[Source], settings: Settings) -> Selection:
    sources = {source.origin: source for source in discovered}
    errors = []
    for source in [item for item in discovered if item.name in BUILTIN_SOURCES and not (item.built_in or item.sandbox)]:
        blank = builtin_source(source.name)
        builtin = sources.get(blank.origin)
        replaceable = source.in_components and source.name in BUILTIN_CELLS
        del sources[source.origin]
        if replaceable and builtin and source.revision == builtin.revision:
            continue
        if replaceable and settings.whitelists(source.name, by_path=True):
            sources.pop(blank.origin, None)
            sources[source.origin] = replace(
                source, kind=blank.kind, rank=blank.rank, built_in=True, in_components=False, listed=False
            )
        else:
            remedy = f", or run `cellhost whitelist add {source.origin}` to replace it" if replaceable else ""
            message = f"{source.origin} has the name of the built-in {source.name}. Rename it{remedy}."
            errors.append(LoadError(source.origin, "register", message))
    if not settings.auto_enable:
        modules = {module_of(entry) for entry in settings.enabled_components}
        sources = {key: item for key, item in sources.items() if not item.listed or item.module in modules}
    names = [source.name for source in sources.values() if source.sandbox is None]
    shared = {name for name, count in Counter(names).items() if count > 1} if len({*names}) < len(names) else ()
    return Selection(sources, errors, frozenset(shared))


def enabled_by(settings: Settings) -> Callable[[CellInfo], bool]:
    """A test of whether these settings let a cell serve."""
    disabled = {*settings.disabled_components}
    allowed = None if settings.auto_enable else {*settings.enabled_components}

    def is_enabled(cell: CellInfo) -> bool:
        if disabled and not disabled.isdisjoint(names_of(cell)):
            return False
        return allowed is None or not cell.source.listed or listing_of(cell) in allowed

    return is_enabled
