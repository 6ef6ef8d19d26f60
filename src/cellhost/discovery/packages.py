"""The default plugin that finds cells in the `cellhost.cells` entry points."""

from cellhost.discovery.distributions import CELLS, installed
from cellhost.records.calls import HostApi
from cellhost.records.hooks import hookimpl
from cellhost.records.sources import Source
from cellhost.system.environment import Environment

_RANK = 2


@hookimpl
def cellhost_discover(host: HostApi) -> list[Source]:
    found = installed(Environment.at(host.python_path), host.cache)
    cells = [
        Source(
            name=entry.name,
            origin=f"{entry.distribution}:{entry.name}",
            kind="package",
            rank=_RANK,
            listed=True,
            module=entry.module,
            class_name=entry.attribute,
            revision=entry.revision,
        )
        for entry in found.entries
        if entry.group == CELLS
    ]
    return cells + [
        Source(name=name, origin=name, kind="package", rank=_RANK, listed=True, error=reason)
        for name, reason in found.unreadable.items()
    ]
