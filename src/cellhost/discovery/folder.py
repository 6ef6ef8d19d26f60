"""The default plugin that finds cells in a home's components folder."""

from functools import partial
from pathlib import Path

from cellhost.discovery.layout import code_paths, may_affect
from cellhost.discovery.scanner import FolderScanner, Rules
from cellhost.records.calls import HostApi
from cellhost.records.hooks import hookimpl
from cellhost.records.settings import Settings, source_name
from cellhost.records.sources import Source, WatchedFolder
from cellhost.settings.naming import sources_with_rights
from cellhost.worker.importer import PACKAGE


class FolderDiscovery:
    def __init__(self) -> None:
        self._scanner = FolderScanner("folder", folder_source)

    @hookimpl
    def cellhost_discover(self, settings: Settings, host: HostApi, changed: frozenset[Path] | None) -> list[Source]:
        trusted = frozenset(map(source_name, settings.sandbox.whitelist))
        rules = Rules(settings.limits.source_mb, frozenset(sources_with_rights(settings)), trusted)
        return self._scanner.scan(settings.components_dir, changed, rules, host.cache)

    @hookimpl
    def cellhost_watch(self, settings: Settings) -> list[WatchedFolder]:
        root = settings.components_dir
        return [WatchedFolder(root, partial(may_affect, root), partial(code_paths, root))]


def folder_source(name: str, entry: str) -> Source:
    """The source of a file or folder in components/, as yet without its code."""
    return Source(name=name, origin=f"{PACKAGE}/{entry}", kind="folder", rank=1, in_components=True, listed=True)
