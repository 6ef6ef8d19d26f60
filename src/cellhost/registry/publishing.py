"""Derives the next snapshot from the entries."""

from collections.abc import Iterable, Mapping
from operator import attrgetter

from cellhost.records.sources import LoadError, RegistryChange
from cellhost.registry.entry import Entry
from cellhost.registry.selection import claim_names, enabled
from cellhost.registry.snapshot import Snapshot, Tool
from cellhost.settings.model import Settings

Step = tuple[Snapshot, RegistryChange]


def rebuilt(before: Snapshot, entries: Iterable[Entry], settings: Settings, other_errors: list[LoadError]) -> Step:
    ordered = sorted(entries, key=attrgetter("order"))
    tools, clashes = claim_names(enabled((tool for entry in ordered for tool in entry.tools), settings), before.tools)
    failing = [entry for entry in ordered if entry.errors]
    errors = [*other_errors, *(error for entry in failing for error in entry.errors), *clashes]
    failures = {entry.source.name: entry.errors[0] for entry in failing if not entry.tools}
    after = Snapshot(before.version + 1, tools, errors, failures)
    return after, after.change_from(before)


def patched(before: Snapshot, touched: Mapping[Entry, tuple[Tool, ...]]) -> Step | None:
    """The same as `rebuilt`, in a time that hardly grows with the registry, where edits have changed no name.

    `touched` has the tools that each edited entry had. None if anything more has happened.
    """
    failing = {error.source for error in before.errors}
    updated: dict[str, Tool] = {}
    for entry, old in touched.items():
        if entry.errors or entry.source.origin in failing or [*map(_names, old)] != [*map(_names, entry.tools)]:
            return None
        if not old or any(before.tools.get(tool.info.name) is not tool for tool in old):
            return None
        updated |= {tool.info.name: tool for tool in entry.tools}
    after = Snapshot(before.version + 1, {**before.tools, **updated}, before.errors, before.failures)
    return after, RegistryChange(after.version, updated=tuple(updated))


def _names(tool: Tool) -> tuple[str, str]:
    return tool.info.name, tool.info.spec.class_name
