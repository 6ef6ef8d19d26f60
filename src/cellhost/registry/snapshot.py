"""The registry's immutable states. A reader takes one and needs no lock."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Self

import msgspec

from cellhost.cell import CONTEXT_PARAMETERS
from cellhost.pool.base import Runner
from cellhost.records.sources import CellInfo, LoadError, RegistryChange, Source
from cellhost.schema.checking import Checker
from cellhost.schema.tool import parameter_names


class Owner(msgspec.Struct, frozen=True, array_like=True):
    """The cell that has a tool's name."""

    kind: str
    source_name: str
    origin: str
    key: str

    @classmethod
    def of(cls, cell: CellInfo) -> Self:
        return cls(cell.source.kind, cell.source.name, cell.source.origin, cell.spec.key)

    def is_source(self, source: Source) -> bool:
        """A file that has become a folder is the same source."""
        return (self.kind, self.source_name) == (source.kind, source.name)


class Tool:
    """A served tool, with what a call to it needs. The tools of one cell share a runner, and so its workers."""

    def __init__(self, info: CellInfo, runner: Runner) -> None:
        self.info = info
        self.runner = runner
        self.definition_json = msgspec.json.encode(info.definition)
        self.commands = {command.name: command for command in info.spec.commands}
        self._checkers: dict[str, Checker] = {}

    @cached_property
    def reserved_names(self) -> list[str]:
        """The context, which only the host may set. An MCP tool may have parameters of those names."""
        return [name for name in CONTEXT_PARAMETERS if name not in self._parameter_names]

    @cached_property
    def _parameter_names(self) -> frozenset[str]:
        return parameter_names(self.info.spec)

    def checker(self, command: str) -> Checker:
        if (checker := self._checkers.get(command)) is None:
            checker = self._checkers[command] = Checker(self.commands[command], self._parameter_names)
        return checker


class Snapshot:
    """`tools` has the built-in ones first and is then in order of source, which keeps prompt caches warm."""

    def __init__(
        self,
        version: int = 0,
        tools: Mapping[str, Tool] | None = None,
        errors: Iterable[LoadError] = (),
        failures: Mapping[str, LoadError] | None = None,
        unserved: Iterable[CellInfo] = (),
        owners: Mapping[str, Owner] | None = None,
        closed: bool = False,
    ) -> None:
        self.version = version
        self.tools = tools or {}
        self.errors = tuple(errors)
        self.failures = failures or {}
        """The errors of sources that serve nothing, by the source's name and by those of the tools that it had."""
        self.unserved = tuple(unserved)
        """The cells that have loaded, but are switched off or were refused their name."""
        self.owners = owners or {}
        """By tool name, including the names of sources that are broken or switched off."""
        self.closed = closed

    @cached_property
    def offered(self) -> dict[str, Tool]:
        """The tools that a model is shown."""
        return {name: tool for name, tool in self.tools.items() if not tool.info.unavailable}

    @cached_property
    def definitions_json(self) -> bytes:
        return b"[" + b",".join(tool.definition_json for tool in self.offered.values()) + b"]"

    def loaded_cells(self) -> list[CellInfo]:
        return [*(tool.info for tool in self.tools.values()), *self.unserved]

    def failure_of(self, tool: str) -> LoadError | None:
        """Why a tool may be missing. An MCP server's tools start with its name."""
        by_prefix = (error for name, error in self.failures.items() if str(tool).startswith(f"{name}_"))
        return self.failures.get(tool) or next(by_prefix, None)

    def change_from(self, before: "Snapshot") -> RegistryChange:
        touched = [name for name, tool in self.tools.items() if before.tools.get(name) is not tool]
        added = [name for name in touched if name not in before.tools]
        lost = len(before.tools) + len(added) > len(self.tools)
        return RegistryChange(
            self.version,
            added=tuple(added),
            updated=tuple(name for name in touched if name in before.tools),
            removed=tuple(name for name in before.tools if name not in self.tools) if lost else (),
        )
