"""Which commands a person must approve. A misspelt name in `require_approval` guards what it most likely meant."""

from collections.abc import Collection, Iterable
from functools import partial

from cellhost.errors import CallError
from cellhost.records.approvals import Approval
from cellhost.records.calls import Call
from cellhost.records.sources import CellInfo, Source
from cellhost.records.values import to_json
from cellhost.registry.registry import Registry
from cellhost.registry.snapshot import Snapshot, Tool
from cellhost.settings.live import LiveSettings
from cellhost.settings.naming import names_of, needs_approval

_LEAST_LIKENESS = 0.6

Doubts = dict[tuple[str, str], str]
"""For a tool and a command, why it is guarded though no name matches it."""


class Approvals:
    def __init__(self, registry: Registry, settings: LiveSettings) -> None:
        self._settings = settings
        self._registry = registry
        self._known: tuple[Snapshot | None, tuple[str, ...], Doubts] = (None, (), {})

    def needed(self, tool: Tool, call: Call) -> Approval | None:
        settings, command = self._settings.current, tool.commands[call.command]
        if not (settings.require_approval or command.needs_approval):
            return None
        is_named = needs_approval(tool.info, command, settings)
        doubt = "" if is_named else self._doubts(settings.require_approval).get((call.tool, call.command), "")
        if not (is_named or doubt):
            return None
        name = f"{call.tool}.{call.command}"
        return Approval(
            kind="command",
            question=f"{doubt}Run {name} with {to_json(call.arguments).decode()}?",
            remedy=f"The user can run it at a terminal with `cellhost call {name}`.",
        )

    def _doubts(self, names: tuple[str, ...]) -> Doubts:
        snapshot, known = self._registry.snapshot, self._known
        if known[:2] != (snapshot, names):
            known = self._known = (snapshot, names, _doubts(names, snapshot.loaded_cells(), self._registry.sources()))
        return known[2]


def is_same_code(shown: Source, now: Source) -> bool:
    return (shown.origin, shown.revision, shown.files) == (now.origin, now.revision, now.files)


def changed_meanwhile(tool: str) -> CallError:
    message = f"{tool} changed while the user was asked, so the answer doesn't hold for it. Call it again to ask anew."
    return CallError("denied", message)


def _doubts(names: Iterable[str], cells: list[CellInfo], sources: Iterable[Source]) -> Doubts:
    from difflib import get_close_matches

    # A source that serves nothing now can't be told from a misspelling, and will be guarded once it does.
    absent = {source.name for source in sources} - {cell.source.name for cell in cells}
    doubts: Doubts = {}
    for name in names:
        tool, _, command = name.rpartition(".")
        having = (cell for cell in cells if command in _commands(cell))
        if any(name in names_of(cell) for cell in cells) or any(tool in names_of(cell, command) for cell in having):
            continue
        if (head := name.removeprefix("components.").partition(".")[0]) in absent:
            continue
        for cell, commands in _meant(cells, tool, head, command):
            nearest = get_close_matches(command, commands, n=1, cutoff=0)[0]
            meant = f"{cell.name}.{nearest}" if tool or len(commands) < len(_commands(cell)) else cell.name
            doubt = f"require_approval in settings.yaml has {name!r}, which matches nothing. Did it mean {meant!r}? "
            ways = [(cell.name, commands), *((other.name, other.commands) for other in cell.overlapping)]
            doubts |= {(way, guarded): doubt for way, offered in ways for guarded in offered if guarded in commands}
    return doubts


def _meant(cells: list[CellInfo], tool: str, head: str, command: str) -> list[tuple[CellInfo, Collection[str]]]:
    """The nearest tools or, if none is near, those with a command of that name. Each with the commands to guard."""
    likeness = partial(_likeness, tool, head)
    best = max(map(likeness, cells), default=0)
    if best >= _LEAST_LIKENESS:
        nearest = (cell for cell in cells if likeness(cell) == best)
        return [(cell, [command] if command in _commands(cell) else _commands(cell)) for cell in nearest]
    return [(cell, [command]) for cell in cells if command in _commands(cell)]


def _likeness(tool: str, head: str, cell: CellInfo) -> float:
    from difflib import SequenceMatcher

    if tool in names_of(cell):
        return 1
    names = (cell.name, cell.spec.name, cell.source.name, cell.spec.key)
    return max(SequenceMatcher(None, head.strip().lower(), name.lower()).ratio() for name in names)


def _commands(cell: CellInfo) -> list[str]:
    return [command.name for command in cell.spec.commands]
