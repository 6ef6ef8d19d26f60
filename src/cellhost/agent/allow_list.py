"""Finds the names in a loop's `tools` that no tool has, since a misspelt one would leave the model without it."""

from cellhost.errors import CellhostError, did_you_mean
from cellhost.host import Host


def check_allow_list(host: Host, names: frozenset[str]) -> list[str]:
    """Raise for such a name, unless the model may be about to write that tool. Then give a sentence about it."""
    doubts = []
    for name in sorted(names - host.snapshot.tools.keys()):
        host.wait_for_sources(tool=name)
        if name in (snapshot := host.snapshot).tools:
            continue
        failure = snapshot.failure_of(name)
        hint = f" It didn't load: {failure}" if failure else did_you_mean(name, snapshot.tools)
        message = f"`tools` names {name!r}, and there is no such tool.{hint}"
        if (hint and not failure) or names.isdisjoint(("component", "file")):
            raise CellhostError(message)
        doubts.append(message)
    return doubts
