"""Decides which of the discovered sources are loaded, and which of their tools get their names."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from cellhost.discovery.builtin import BUILTIN_CELLS, BUILTIN_SOURCES, RESERVED_TOOLS
from cellhost.discovery.folder import builtin_origin
from cellhost.records.sources import LoadError, Source
from cellhost.registry.snapshot import Tool
from cellhost.settings.model import Settings
from cellhost.settings.naming import listing_of, module_of, names_of

_RANKS = {"builtin": 0, "folder": 1, "package": 2}
_OWNERS = {tool: source for source, tool in BUILTIN_CELLS.items()} | {name: name for name in RESERVED_TOOLS}


class Selection(NamedTuple):
    sources: dict[str, Source]
    """By origin."""
    errors: list[LoadError]
    shared_names: frozenset[str]
    """Names that several sources have. None of them gets the rights that go with the name."""


def order_of(source: Source) -> tuple[int, str, str]:
    return _RANKS.get(source.kind, len(_RANKS)), source.name, source.origin


def select(discovered: list[Source], settings: Settings) -> Selection:
    sources = {source.origin: source for source in discovered}
    errors = []
    for source in [item for item in discovered if item.name in BUILTIN_SOURCES and item.kind != "builtin"]:
        if source.sandbox:
            continue
        builtin = sources.get(builtin_origin(source.name))
        replaceable = source.kind == "folder" and source.name in BUILTIN_CELLS
        del sources[source.origin]
        if replaceable and builtin and source.revision == builtin.revision:
            continue
        if replaceable and settings.whitelists(source.name, source.in_components):
            sources.pop(builtin_origin(source.name), None)
            sources[source.origin] = replace(source, kind="builtin", built_in=True, in_components=False)
        else:
            remedy = f", or run `cellhost whitelist add {source.origin}` to replace it" if replaceable else ""
            message = f"{source.origin} has the name of the built-in {source.name}. Rename it{remedy}."
            errors.append(LoadError(source.origin, "register", message))
    if not settings.auto_enable:
        modules = {module_of(entry) for entry in settings.enabled_components}
        sources = {key: item for key, item in sources.items() if not is_listed(item) or item.module in modules}
    names = [source.name for source in sources.values() if source.sandbox is None]
    shared = {name for name, count in Counter(names).items() if count > 1} if len({*names}) < len(names) else ()
    return Selection(sources, errors, frozenset(shared))


def is_listed(source: Source) -> bool:
    """Whether `enabled_components` speaks for this source."""
    return source.kind in ("folder", "package")


def enabled(tools: Iterable[Tool], settings: Settings) -> Iterator[Tool]:
    disabled = {*settings.disabled_components}
    allowed = set() if settings.auto_enable else {*settings.enabled_components}
    for tool in tools:
        info = tool.info
        if (not disabled or disabled.isdisjoint(names_of(info))) and (
            settings.auto_enable or not is_listed(info.source) or listing_of(info) in allowed
        ):
            yield tool


def claim_names(candidates: Iterable[Tool], before: Mapping[str, Tool]) -> tuple[dict[str, Tool], list[LoadError]]:
    """Give each name to its incumbent, or else to the first that asks."""
    tools: dict[str, Tool] = {}
    errors = []
    for tool in candidates:
        name, source = tool.info.name, tool.info.source
        if (owner := _OWNERS.get(name)) and (source.kind, source.name) != ("builtin", owner):
            message = f"{source.origin} can't take the name {name!r}, which is reserved for the built-in {owner}."
            errors.append(LoadError(source.origin, "register", f"{message} Change its cell_name."))
        elif (holder := tools.setdefault(name, tool)) is not tool:
            if name in before and _identity(before[name]) == _identity(tool):
                del tools[name]
                tools[name], holder, tool = tool, tool, holder
            message = f"{_identity(tool)} can't take the name {name!r}, which {_identity(holder)} has."
            errors.append(LoadError(tool.info.source.origin, "register", f"{message} Change its cell_name."))
    return tools, errors


def _identity(tool: Tool) -> str:
    return f"{tool.info.source.origin} ({tool.info.spec.class_name})"
