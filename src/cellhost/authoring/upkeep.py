"""Adds a model's new cells to a home, and finds and sets aside those that are broken."""

import os
import time
from collections.abc import Mapping
from pathlib import PurePath

from cellhost.authoring.cells import CellHost
from cellhost.authoring.changes import Change, change_cells
from cellhost.authoring.layout import Layout
from cellhost.authoring.templates import class_name_for
from cellhost.errors import CallError, Result
from cellhost.records.calls import Call
from cellhost.settings.naming import sources_with_rights
from cellhost.toolkit.paths import Root
from cellhost.worker.importer import PACKAGE


def create_cell(call: Call, name: str, files: Mapping[str, str]) -> Result:
    """Write and load a new source. It never overwrites one, or takes a name that is in use."""
    host: CellHost = call.host
    root = Root(host.settings.components_dir)

    def plan() -> list[Change]:
        is_taken = name in host.cells() or name in host.name_owners()
        if is_taken or any(root.stat(path, follow_last=False) for path in (name, f"{name}.py")):
            message = f"{name} already exists. Change it with the `file` tool, or pick another name."
            raise CallError("invalid_arguments", message)
        return [Change(root, PurePath(path), text.encode()) for path, text in files.items()]

    outcome = change_cells(call, plan)
    return outcome | {
        "cell_name": name,
        "class_name": class_name_for(name),
        "module_path": f"{PACKAGE}.{name}",
        "commands": list(dict.fromkeys(command for tool in outcome.get("tools", {}).values() for command in tool)),
        "reload_result": {"loaded": outcome["loaded"]},
        "next": "Write each command's body with the `file` tool, then try it with a real call.",
    }


def broken_sources(host: CellHost) -> list[str]:
    """The origins of the folder's sources that serve nothing by their own fault."""
    serving = {cell.source.origin for cell in host.cells().values()}
    # A cell that waits for its packages or for a sandbox has nothing wrong with it.
    failing = {error.source for error in host.errors() if error.stage not in ("install", "sandbox")}
    return sorted(filter(Layout(host.settings.components_dir).unit_of, failing - serving))


def stale_settings(host: CellHost) -> dict[str, str]:
    """Each name that has rights but no source, with the key that gives them."""
    layout, known = Layout(host.settings.components_dir), {source.name for source in host.sources()}
    named = sources_with_rights(host.settings)
    return {name: key for name, key in named.items() if name not in known and not layout.entry(name)}


def set_aside(call: Call, origins: list[str]) -> list[str]:
    """Rename sources to backups, which the host passes over, and give their new names."""
    root, suffix = Root(call.host.settings.components_dir), f".{time.time_ns()}~"
    changes = [Change(root, PurePath(origin).relative_to(PACKAGE), None) for origin in origins]
    change_cells(call, lambda: changes, lambda change: os.rename(change.target, f"{change.target}{suffix}"))
    return [origin + suffix for origin in origins]
