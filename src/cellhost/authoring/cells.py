"""What a home's sources are called, and which of them have more than the default rights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cellhost.discovery.builtin import BUILTIN_CELLS as BUILTIN_CELLS
from cellhost.discovery.builtin import BUILTIN_SOURCES as BUILTIN_SOURCES
from cellhost.discovery.builtin import builtin_dir as builtin_dir
from cellhost.settings.model import Settings
from cellhost.settings.model import source_name as source_name
from cellhost.settings.reading import parse, read_text

if TYPE_CHECKING:
    from cellhost.host import Host


def named_sources(settings: Settings) -> dict[str, str]:
    """Each source that the settings give rights to, with the key that does."""
    sandbox = settings.sandbox
    keys = {"cells": [*settings.cells], "sandbox.grants": [*sandbox.grants], "sandbox.whitelist": [*sandbox.whitelist]}
    return {source_name(name): key for key, names in keys.items() for name in names}


@contextmanager
def locked(host: "Host") -> Iterator[None]:
    """Keep any other host from changing the cells or whitelisting one."""
    from filelock import FileLock

    with FileLock(host.settings.state_dir / "cells.lock").acquire(poll_interval=0.005):
        yield


def written_settings(host: "Host") -> Settings:
    """The settings on disk. In a home that isn't trusted yet, they hold rights that may apply later."""
    return parse(read_text(host.settings.file), host.home)
