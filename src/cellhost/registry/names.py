"""Gives out the tools' names. A name stays with its source, from one run to the next and while it is broken."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cellhost.discovery.reserved import BUILTIN_CELLS, RESERVED_TOOLS
from cellhost.errors import SettingsError
from cellhost.records.settings import Settings
from cellhost.records.sources import CellInfo, LoadError, Source
from cellhost.registry.entry import Entry
from cellhost.registry.selection import enabled_by
from cellhost.registry.snapshot import Owner, Tool
from cellhost.system.private_files import open_private, private_lock, write_private

_RESERVED = {tool: source for source, tool in BUILTIN_CELLS.items()} | {name: name for name in RESERVED_TOOLS}


class Assignment(NamedTuple):
    tools: dict[str, Tool]
    unserved: list[CellInfo]
    errors: list[LoadError]
    owners: dict[str, Owner]


class NameOwners:
    def __init__(
        self, file: Callable[[], Path], is_by_model: Callable[[Source], bool], inherited: Mapping[str, Owner] | None
    ) -> None:
        """A fork has `inherited` its parent's owners, which may not be stored yet."""
        self._file = file
        self._is_by_model = is_by_model
        self._owners = self._saved = self._stored() if inherited is None else dict(inherited)

    def assign(self, entries: list[Entry], settings: Settings, complete: bool) -> Assignment:
        """`complete` is false if some sources may be missing, since their plugin failed."""
        entries = sorted(entries, key=attrgetter("order"))
        claims = _NameClaims(entries, settings, self._owners, self._is_by_model, complete)
        winners = claims.winners()
        result = Assignment({}, [], claims.errors, claims.absent_owners())
        for name, winner in winners.items():
            if winner and not winner.info.source.built_in:
                result.owners[name] = Owner.of(winner.info)
        for tool in (tool for entry in entries for tool in entry.tools):
            info = tool.info
            if winners.get(info.name) is tool and claims.is_enabled(info):
                result.tools[info.name] = tool
            else:
                result.unserved.append(info)
        self._owners = result.owners
        return result

    def save(self) -> None:
        """Store what this host has changed, and leave what another has. In a read-only home, nothing is kept."""
        owners, saved = self._owners, self._saved
        with suppress(OSError, SettingsError):
            file = self._file()
            if owners == saved and (not owners or file.exists()):
                return
            with private_lock(file.with_suffix(".lock")):
                changed = {name for name, _ in owners.items() ^ saved.items()}
                merged = owners | {name: owner for name, owner in self._stored().items() if name not in changed}
                write_private(file, msgspec.json.encode(merged), durable=False)
            self._saved = owners

    def _stored(self) -> dict[str, Owner]:
        with suppress(OSError, SettingsError, msgspec.DecodeError), open_private(self._file()) as file:
            return msgspec.json.decode(file.read(), type=dict[str, Owner])
        return {}


class _NameClaims:
    """Who gets each name, among the tools that claim it and the source that had it."""

    def __init__(
        self,
        entries: list[Entry],
        settings: Settings,
        owners: Mapping[str, Owner],
        is_by_model: Callable[[Source], bool],
        complete: bool,
    ) -> None:
        self.errors: list[LoadError] = []
        self.is_enabled = enabled_by(settings)
        self._entries = entries
        self._disabled = settings.disabled_components
        self._owners = owners
        self._is_by_model = is_by_model
        unsettled = [entry for entry in entries if entry.errors or entry.attempt]
        self._unsettled = {(entry.source.kind, entry.source.name): entry.source for entry in unsettled}
        # A renamed source is still loading, or a plugin has yet to give its sources.
        self._more_to_come = not complete or any(entry.attempt and not entry.serving for entry in unsettled)

    def winners(self) -> dict[str, Tool | None]:
        """A cell that has lost its own name gets none for its tools."""
        tools = [tool for entry in self._entries for tool in entry.tools]
        if not (stand_ins := _stand_ins(tools)):
            return self._decide(tools)
        names = {tool.info.name for tool in stand_ins}
        winners = self._decide([*stand_ins, *(tool for tool in tools if tool.info.name in names)])
        lost = {tool.runner for tool in stand_ins if winners.get(tool.info.name) is not tool}
        others = self._decide(tool for tool in tools if tool.info.name not in names and tool.runner not in lost)
        return {name: tool for name, tool in winners.items() if not (tool and tool.runner in lost)} | others

    def absent_owners(self) -> dict[str, Owner]:
        """Those that keep their names even if they don't claim them, since they may again."""
        if not (self._unsettled or self._more_to_come):
            return {}
        return {name: owner for name, owner in self._owners.items() if self._more_to_come or self._source_of(owner)}

    def _decide(self, tools: Iterable[Tool]) -> dict[str, Tool | None]:
        claims: dict[str, list[Tool]] = {}
        for tool in tools:
            name, source = tool.info.name, tool.info.source
            if (built_in := _RESERVED.get(name)) and not (source.built_in and source.name == built_in):
                self._refuse(tool, f"is reserved for the built-in {built_in}")
            else:
                claims.setdefault(name, []).append(tool)
        return {name: self._winner(name, rivals) for name, rivals in claims.items()}

    def _winner(self, name: str, rivals: list[Tool]) -> Tool | None:
        owner = self._owners.get(name)
        if len(rivals) == 1 and (owner.origin == rivals[0].info.source.origin if owner else not self._unsettled):
            return rivals[0]
        if len(rivals) > 1:
            rivals.sort(key=lambda tool: self._precedence(tool.info, owner))
        first = rivals[0]
        if not (owner and owner.is_source(first.info.source)) and (keeper := self._keeper(name, owner, first.info)):
            for tool in rivals:
                self._refuse(tool, f"stays with {keeper} until that loads or is deleted")
            return None
        if not self.is_enabled(first.info):  # The user may switch a cell off to put another in its place.
            enabled = (tool for tool in rivals if self.is_enabled(tool.info))
            first = next((tool for tool in enabled if not self._is_by_model(tool.info.source)), first)
        for tool in rivals:
            if tool is not first:
                self._refuse(tool, f"{_identity(first.info)} has")
        return first

    def _precedence(self, cell: CellInfo, owner: Owner | None) -> tuple[object, ...]:
        """The owner comes first, then a person's code, and within a rank the source that is named as the tool is."""
        source = cell.source
        is_stranger = not (owner and owner.is_source(source))
        return is_stranger, Owner.of(cell) != owner, self._is_by_model(source), source.rank, source.name != cell.name

    def _keeper(self, name: str, owner: Owner | None, claimant: CellInfo) -> str | None:
        """The source, if any, that has no tool of this name just now, but whose name this claimant mustn't take."""
        source = owner and self._source_of(owner)
        if source and source.name not in self._disabled:
            return source.origin
        namesakes = (item.origin for item in self._unsettled.values() if item.name == name != claimant.source.name)
        keeper = owner.origin if owner and (source or self._more_to_come) else next(namesakes, None)
        return keeper if keeper and self._is_by_model(claimant.source) else None

    def _source_of(self, owner: Owner) -> Source | None:
        return self._unsettled.get((owner.kind, owner.source_name))

    def _refuse(self, tool: Tool, reason: str) -> None:
        if self.is_enabled(tool.info):
            message = f"{_identity(tool.info)} can't take the name {tool.info.name!r}, which {reason}."
            self.errors.append(LoadError(tool.info.source.origin, "register", f"{message} Change its cell_name."))


def _stand_ins(tools: list[Tool]) -> list[Tool]:
    """For each cell whose tools are derived from its name, one that claims that name itself. It is never served."""
    by_cell: dict[object, list[Tool]] = {}
    for tool in tools:
        if tool.info.name != tool.info.spec.name:
            by_cell.setdefault(tool.runner, []).append(tool)
    named = {tool.runner for tool in tools if tool.info.name == tool.info.spec.name} if by_cell else ()
    return [
        Tool(replace(first.info, name=first.info.spec.name), first.runner)
        for first, *others in by_cell.values()
        if first.runner not in named and (others or first.info.name.startswith(first.info.spec.name))
    ]


def _identity(cell: CellInfo) -> str:
    return f"{cell.source.origin} ({cell.spec.key})"
