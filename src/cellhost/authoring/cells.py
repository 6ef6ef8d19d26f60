"""What the rules for a model's changes need of a host, and how they read its code and settings."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from cellhost.discovery.layout import main_file
from cellhost.discovery.syntax import source_text
from cellhost.records.settings import Settings
from cellhost.records.sources import CellInfo, LoadError, Source
from cellhost.sandbox.base import Sandbox
from cellhost.settings.places import state_path
from cellhost.settings.reading import parse, read_text
from cellhost.system.private_files import private_lock


class CellHost(Protocol):
    """The part of `Host` that holds cells."""

    home: Path

    @property
    def settings(self) -> Settings: ...
    def loaded_cells(self) -> list[CellInfo]: ...
    def name_owners(self) -> dict[str, str]: ...
    def cells(self) -> dict[str, CellInfo]: ...
    def errors(self) -> list[LoadError]: ...
    def sources(self) -> list[Source]: ...
    def reload(self, paths: Iterable[str | os.PathLike[str]] | None = None) -> None: ...
    def open_sandbox(self, source: Source) -> Sandbox: ...


def locked(host: CellHost) -> AbstractContextManager[object]:
    """Keep any other host from changing the cells or whitelisting one. No hook or question may run meanwhile."""
    return private_lock(state_path(host.settings, "cells.lock")).acquire(poll_interval=0.005)


def main_code(source: Source) -> str:
    """The text of the file that importing a source runs. A source without files has none."""
    main = main_file(source.name, source.files)
    return source_text(source.files[main]) if main else ""


def written_settings(host: CellHost) -> Settings:
    """The settings on disk. In a home that isn't trusted yet, they hold rights that may apply later."""
    return parse(read_text(host.settings.file), host.home)
