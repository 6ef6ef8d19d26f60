"""The default plugin that finds the built-in cells and the reserved tools."""

from pathlib import Path

from cellhost.discovery.reserved import BUILTIN_SOURCES, builtin_source
from cellhost.discovery.scanner import FolderScanner, Rules
from cellhost.records.calls import HostApi
from cellhost.records.hooks import hookimpl
from cellhost.records.policies import Limits
from cellhost.records.sources import Source
from cellhost.system.environment import PACKAGE_DIR


def builtin_dir() -> Path:
    """The wheel has the built-in cells inside the package. A checkout has them at its top."""
    in_wheel = Path(PACKAGE_DIR, "components")
    return in_wheel if in_wheel.is_dir() else Path(PACKAGE_DIR).parents[1] / "components"


class BuiltinDiscovery:
    def __init__(self) -> None:
        self._root = builtin_dir()
        self._scanner = FolderScanner("builtin", builtin_source)

    @hookimpl
    def cellhost_discover(self, host: HostApi, changed: frozenset[Path] | None) -> list[Source]:
        found = self._scanner.scan(self._root, changed, Rules(Limits().source_mb), host.cache)
        return [source for source in found if source.name in BUILTIN_SOURCES]
