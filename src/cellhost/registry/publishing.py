"""Derives the next snapshot from the entries."""

from collections.abc import Iterable, Mapping
from operator import attrgetter

from msgspec.structs import replace

from cellhost.records.sources import LoadError, RegistryChange
from cellhost.registry.entry import Entry
from cellhost.registry.names import Assignment
from cellhost.registry.snapshot import Snapshot, Tool
from cellhost.settings.naming import names_of

Step = tuple[Snapshot, RegistryChange | None]
"""The next snapshot, and its change unless the tools and the errors are as they were."""


def rebuilt(before: Snapshot, entries: Iterable[Entry], names: Assignment, other_errors: list[LoadError]) -> Step:
    failing = sorted((entry for entry in entries if entry.errors), key=attrgetter("order"))
    errors = [*other_errors, *(error for entry in failing for error in entry.errors), *names.errors]
    idle = {entry.source.origin: entry for entry in failing if not entry.tools}
    failures = {entry.source.name: entry.errors[0] for entry in idle.values()}
    if idle:
        failures |= {name: idle[owner.origin].errors[0] for name, owner in names.owners.items() if owner.origin in idle}
    after = Snapshot(before.version + 1, names.tools, errors, failures, names.unserved, names.owners)
    change = after.change_from(before)
    if change != RegistryChange(after.version) or after.errors != before.errors or not before.version:
        return after, change
    if (after.failures, after.unserved, after.owners) == (before.failures, before.unserved, before.owners):
        return before, None
    after.version = before.version
    return after, None


def patched(before: Snapshot, edits: Mapping[Entry, tuple[Tool, ...]]) -> Step | None:
    """The same as `rebuilt`, in a time that hardly grows with the registry, where edits have changed no name.

    `edits` has the tools that each edited entry had. None if anything more has happened.
    """
    failing = {error.source for error in before.errors}
    updated: dict[str, Tool] = {}
    for entry, old in edits.items():
        if entry.errors or entry.source.origin in failing or [*map(_names, old)] != [*map(_names, entry.tools)]:
            return None
        if not old or any(before.tools.get(tool.info.name) is not tool for tool in old):
            return None
        updated |= {tool.info.name: tool for tool in entry.tools}
    if not updated:
        return before, None
    tools = {**before.tools, **updated}
    after = Snapshot(before.version + 1, tools, before.errors, before.failures, before.unserved, before.owners)
    return after, RegistryChange(after.version, updated=tuple(updated))


def resumed(inherited: Snapshot, first: Snapshot) -> Step:
    """A fork's first snapshot, as a step from its parent's last. Its tools are new objects, so their data decides."""
    first.version = inherited.version + 1
    change = first.change_from(inherited)
    updated = (name for name in change.updated if _outward(first.tools[name]) != _outward(inherited.tools[name]))
    change = replace(change, updated=tuple(updated))
    if change != RegistryChange(first.version) or first.errors != inherited.errors:
        return first, change
    first.version = inherited.version
    return first, None


def _outward(tool: Tool) -> tuple[object, ...]:
    return tool.definition_json, tool.info.source.revision, tool.info.unavailable, tool.info.load_error


def _names(tool: Tool) -> tuple[str, ...]:
    return names_of(tool.info)
