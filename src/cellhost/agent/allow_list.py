"""Finds the names in a loop's `tools` that no tool has, since a misspelt one would leave the model without it."""

from cellhost.agent.hosts import LoopHost
from cellhost.errors import CellhostError, did_you_mean


def check_allow_list(host: LoopHost, names: frozenset[str]) -> list[str]:
    """Raise for such a name, unless the model may be about to write that tool. Then give a sentence about it."""
    doubts = []
    may_write = any((cell := host.cell(name)) and cell.spec.name in ("component", "file") for name in names)
    for name in sorted(names - host.cells().keys()):
        host.wait_for_sources(tool=name)
        if host.cell(name):
            continue
        failure = host.load_error(name)
        hint = f" It didn't load: {failure}" if failure else did_you_mean(name, host.cells())
        message = f"`tools` names {name!r}, and there is no such tool.{hint}"
        if (hint and not failure) or not may_write:
            raise CellhostError(message)
        doubts.append(message)
    return doubts
