"""The default plugin that finds cells in the `cellhost.cells` entry points."""

from collections.abc import Callable

from cellhost.discovery.distributions import CELLS, Installed
from cellhost.records.hooks import hookimpl
from cellhost.records.sources import Source

_RANK = 2


class PackageDiscovery:
    def __init__(self, installed: Callable[[], Installed]) -> None:
        self._installed = installed

    @hookimpl
    def cellhost_discover(self) -> list[Source]:
        installed = self._installed()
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
            for entry in installed.entries
            if entry.group == CELLS
        ]
        return cells + [
            Source(name=name, origin=name, kind="package", rank=_RANK, listed=True, error=reason)
            for name, reason in installed.unreadable.items()
        ]
