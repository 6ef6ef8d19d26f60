"""Which commands a person must approve. A misspelt restriction guards what it most likely meant."""

import re
from collections.abc import Collection, Iterable
from functools import partial

from cellhost.errors import CallError
from cellhost.records.approvals import Approval
from cellhost.records.calls import Call
from cellhost.records.settings import Settings
from cellhost.records.sources import CellInfo, Source
from cellhost.records.values import to_json
from cellhost.registry.registry import Registry
from cellhost.registry.snapshot import Snapshot, Tool
from cellhost.settings.live import LiveSettings
from cellhost.settings.naming import names_of, needs_approval

_LEAST_LIKENESS = {"disabled_components": 0.8, "require_approval": 0.6}
"""By key. A tool that was switched off is often deleted later, so its name must be closer to another's."""

Doubts = dict[tuple[str, str], str]
"""For a tool and a command, why it is guarded though no name matches it."""


class Approvals:
    def __init__(self, registry: Registry, settings: LiveSettings) -> None:
        self._settings = settings
        self._registry = registry
        self._known: tuple[Snapshot | None, Settings | None, Doubts] = (None, None, {})

    def needed(self, tool: Tool, call: Call) -> Approval | None:
        settings, command = self._settings.current, tool.commands[call.command]
        if not (settings.require_approval or settings.disabled_components or command.needs_approval):
            return None
        is_named = needs_approval(tool.info, command, settings)
        doubt = "" if is_named else self._doubts(settings).get((call.tool, call.command), "")
        if not (is_named or doubt):
            return None
        name = f"{call.tool}.{call.command}"
        return Approval(
            kind="command",
            question=f"{doubt}Run {name} with {to_json(call.arguments).decode()}?",
            remedy=f"The user can run it at a terminal with `cellhost call {name}`.",
        )

    def _doubts(self, settings: Settings) -> Doubts:
        snapshot, known = self._registry.snapshot, self._known
        if known[0] is not snapshot or known[1] is not settings:
            doubts = _doubts(settings, snapshot.loaded_cells(), self._registry.sources())
            known = self._known = (snapshot, settings, doubts)
        return known[2]


def is_same_code(shown: Source, now: Source) -> bool:
    return (shown.origin, shown.revision, shown.files) == (now.origin, now.revision, now.files)


def changed_meanwhile(tool: str) -> CallError:
    message = f"{tool} changed while the user was asked, so the answer doesn't hold for it. Call it again to ask anew."
    return CallError("denied", message)


def _doubts(settings: Settings, cells: list[CellInfo], sources: Iterable[Source]) -> Doubts:
    # A source that serves nothing now can't be told from a misspelling, and will be guarded once it does.
    absent = {source.name for source in sources} - {cell.source.name for cell in cells}
    doubts: Doubts = {}
    for key in _LEAST_LIKENESS:
        for entry in (entry for entry in getattr(settings, key) if not _matches(key, entry, cells)):
            for name in re.findall(r"[^\s,;]+", entry):  # It may be a list without its brackets.
                if _head(name) not in absent:
                    doubts |= _guards(key, entry, name, cells)
    return doubts


def _matches(key: str, name: str, cells: list[CellInfo]) -> bool:
    tool, _, command = name.rpartition(".")
    having = (cell for cell in cells if key == "require_approval" and command in _commands(cell))
    return any(name in names_of(cell) for cell in cells) or any(tool in names_of(cell, command) for cell in having)


def _guards(key: str, entry: str, name: str, cells: list[CellInfo]) -> Doubts:
    from difflib import get_close_matches

    tool, _, command = name.rpartition(".")
    doubts: Doubts = {}
    for cell, commands in _meant(key, cells, name):
        nearest = get_close_matches(command, commands, n=1, cutoff=0)[0]
        is_command = key == "require_approval" and (tool or len(commands) < len(_commands(cell)))
        meant = f"{cell.name}.{nearest}" if is_command else cell.name
        doubt = f"{key} in settings.yaml has {entry!r}, which matches nothing. Did it mean {meant!r}? "
        ways = [(cell.name, commands), *((other.name, other.commands) for other in cell.overlapping)]
        doubts |= {(way, guarded): doubt for way, offered in ways for guarded in offered if guarded in commands}
    return doubts


def _meant(key: str, cells: list[CellInfo], name: str) -> list[tuple[CellInfo, Collection[str]]]:
    """The nearest tools or, if none is near, those with a command of that name. Each with the commands to guard."""
    tool, _, command = name.rpartition(".")
    likeness = partial(_likeness, tool, _head(name))
    best = max(map(likeness, cells), default=0)
    if best >= _LEAST_LIKENESS[key]:
        nearest = (cell for cell in cells if likeness(cell) == best)
        return [(cell, [command] if command in _commands(cell) else _commands(cell)) for cell in nearest]
    return [(cell, [command]) for cell in cells if key == "require_approval" and command in _commands(cell)]


def _head(name: str) -> str:
    return name.removeprefix("components.").partition(".")[0]


def _likeness(tool: str, head: str, cell: CellInfo) -> float:
    from difflib import SequenceMatcher

    if tool in names_of(cell):
        return 1
    names = (cell.name, cell.spec.name, cell.source.name, cell.spec.key)
    return max(SequenceMatcher(None, head.strip().lower(), name.lower()).ratio() for name in names)


def _commands(cell: CellInfo) -> list[str]:
    return [command.name for command in cell.spec.commands]
