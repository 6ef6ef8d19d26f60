"""Decides which changes to a home's cells a person must approve."""

import re
from collections.abc import Iterator
from contextlib import closing

from msgspec.structs import replace

from cellhost.authoring.cells import CellHost, written_settings
from cellhost.authoring.layout import UNREADABLE, Layout, folded
from cellhost.discovery.folder import folder_source
from cellhost.discovery.layout import unit_name
from cellhost.discovery.reserved import BUILTIN_SOURCES
from cellhost.errors import CellhostError, SettingsError
from cellhost.records.settings import Settings
from cellhost.records.sources import CellInfo, Source
from cellhost.settings.naming import names_of, needs_approval, sources_with_rights
from cellhost.worker.importer import PACKAGE, is_helper_name


class ChangeGuard:
    """Judges a change to some units. Making one asks the sandbox plugins, so that comes before any lock."""

    def __init__(self, host: CellHost, layout: Layout, units: set[str]) -> None:
        self.units = units
        self._host = host
        self._layout = layout
        self._backend = host.settings.sandbox.backend
        self._is_confined = all(_confines(host, unit) for unit in units)

    def reason(self) -> str | None:
        """Why a person must approve. None if the code has, and will have, only a cell's default rights."""
        if not self.units:
            return None
        try:
            written = written_settings(self._host)
        except SettingsError:
            return "settings.yaml has an error, so the rights of this code aren't known"
        named = sources_with_rights(self._host.settings) | sources_with_rights(written)
        reasons = dict(_restricted(self._host, written))
        reasons |= {name: f"{name} is named in {key}" for name, key in named.items()}
        reasons |= {name: f"{name} is the name of a built-in tool" for name in BUILTIN_SOURCES}
        return self._among(reasons) or self._as_future_helper(named) or self._as_unconfined(written)

    def _among(self, reasons: dict[str, str]) -> str | None:
        imported = self._layout.reach(reasons)
        if UNREADABLE in imported:
            return "some code with more rights can't be read, so its imports aren't known"
        guarded = {folded(name): "code with more rights imports it" for name in imported}
        guarded |= {folded(name): reason for name, reason in reasons.items()}
        return next(filter(None, (guarded.get(unit_name(folded(unit))) for unit in sorted(self.units))), None)

    def _as_future_helper(self, named: dict[str, str]) -> str | None:
        importers = [name for name, key in named.items() if name not in BUILTIN_SOURCES or key == "sandbox.whitelist"]
        if importers and (helper := min(filter(is_helper_name, self.units), default=None)):
            importer = f"{min(importers)}, which has more rights,"
            return f"{importer} could import {helper} (not so a module in a cell's own folder)"
        return None

    def _as_unconfined(self, written: Settings) -> str | None:
        is_confined = self._is_confined and written.sandbox.backend == self._backend
        return None if is_confined else "no sandbox would confine this code"


def _restricted(host: CellHost, settings: Settings) -> Iterator[tuple[str, str]]:
    """The sources whose code could slip out of a restriction, as by renaming its tool, each with the reason."""
    cells = host.loaded_cells()
    for cell in cells:
        if cell.source.in_components and (reason := _restriction(cell, settings)):
            yield cell.source.name, reason
    # `components.pay.Pay` and `pay.refund` both speak of `pay`.
    entries = (*settings.require_approval, *settings.disabled_components)
    names = {entry.removeprefix(f"{PACKAGE}.").partition(".")[0] for entry in entries}
    names -= {cell.name for cell in cells if cell.source.built_in}
    owners = {owner for name, owner in host.name_owners().items() if name in names}
    loaded = {cell.source.origin for cell in cells} - {error.source for error in host.errors()}
    for source in host.sources():
        is_unknown = source.in_components and source.origin not in loaded
        if is_unknown and (source.name in names | owners or _may_be_restricted(source, names)):
            yield source.name, f"{source.name} doesn't load, and may need approval or be switched off"


def _restriction(cell: CellInfo, settings: Settings) -> str | None:
    if not cell.confined:  # A plugin may leave some sources unconfined, and their helpers with them.
        return f"{cell.source.name} runs with no sandbox"
    if any(needs_approval(cell, command, settings) for command in cell.spec.commands):
        return f"{cell.name} has a command that needs approval"
    if any(name in settings.disabled_components for name in names_of(cell)):
        return f"{cell.name} is switched off in disabled_components"
    return None


def _may_be_restricted(source: Source, names: set[str]) -> bool:
    """Code that doesn't load can only be read as text."""
    marks = [r"needs_approval", *(rf"""(["']|class\s+){re.escape(name)}\b""" for name in names)]
    return any(re.search("|".join(marks).encode(), code, re.IGNORECASE) for code in source.files.values())


def _confines(host: CellHost, name: str) -> bool:
    source = replace(folder_source(name, f"{name}.py"), module=f"{PACKAGE}.{name}", state_name=name)
    try:
        with closing(host.open_sandbox(source)) as sandbox:
            return sandbox.confines
    except CellhostError:
        return False
