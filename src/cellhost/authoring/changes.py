"""Changes to a home's cells: which of them a person must approve, and what came of them."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, NamedTuple

from cellhost.authoring.cells import BUILTIN_SOURCES, locked, named_sources, written_settings
from cellhost.authoring.layout import UNREADABLE, Layout, folded, imports_of, unit_name
from cellhost.discovery.syntax import outline
from cellhost.errors import CallError, CellhostError, Result, SettingsError
from cellhost.records.calls import Approval, Call
from cellhost.records.sources import Source
from cellhost.settings.model import source_name
from cellhost.settings.naming import needs_approval
from cellhost.toolkit.display import printable
from cellhost.toolkit.paths import Root
from cellhost.worker.importer import is_helper_name

if TYPE_CHECKING:
    from cellhost.host import Host


class Change(NamedTuple):
    """New content for a file beneath a root, or with None its removal. `recursive` takes in a folder's files."""

    root: Root
    path: PurePath
    content: bytes | None
    recursive: bool = False

    @property
    def target(self) -> Path:
        return self.root.folder / self.path

    def carry_out(self) -> None:
        if self.content is None:
            self.root.remove(self.path, recursive=self.recursive)
        else:
            self.root.write(self.path, self.content)


class NewFolder(Change):
    """A folder to make, with those above it if `recursive`. Even an empty one can keep a cell from loading."""

    def carry_out(self) -> None:
        self.root.mkdir(self.path, parents=self.recursive)


def touches_cells(host: "Host", paths: Iterable[Path]) -> bool:
    """Whether a change at any of these real paths must go through `change_cells`."""
    return bool(Layout(host.settings.components_dir).units_at(paths))


def change_cells(
    call: Call,
    plan: Callable[[], Sequence[Change]],
    carry_out: Callable[[Change], object] = lambda change: change.carry_out(),
) -> Result:
    """Make some changes, with approval where they need it, and report on the cells once they have loaded.

    `plan` runs under a lock, and again after an approval, so a yes covers exactly what the person was shown.
    """
    host = call.host
    layout = Layout(host.settings.components_dir)
    approved = None
    while True:
        host.reload([])  # The rule must see the settings under which the change will load.
        with locked(host):
            changes = plan()
            units = layout.units_at(change.target for change in changes)
            reason = _why_guarded(host, layout, units)
            question = reason and (reason, "\n".join(_shown(change, layout) for change in changes))
            if not question or question == approved:
                for change in changes:
                    carry_out(change)
                break
        _ask_to_write(call, *question)
        approved = question
    host.reload([host.settings.components_dir / name for name in units])
    return _outcome(host, layout, units, changes)


def _why_guarded(host: "Host", layout: Layout, units: set[str]) -> str | None:
    """Why a person must approve a change to these units. None if the code will have only a cell's default rights."""
    if not units:
        return None
    try:
        written = written_settings(host)
    except SettingsError:
        return "settings.yaml has an error, so the rights of this code aren't known"
    named = named_sources(host.settings) | named_sources(written)
    reasons = {name: f"{name} is named in {key}" for name, key in named.items()}
    reasons |= {name: f"{name} is the name of a built-in tool" for name in BUILTIN_SOURCES}
    # A plugin may leave some sources unconfined, and their helpers with them.
    loose = {cell.source.name for cell in host.cells().values() if cell.source.kind == "folder" and not cell.confined}
    reasons = {name: f"{name} runs with no sandbox" for name in loose} | reasons
    for cell in host.cells().values():
        if cell.source.kind == "folder" and any(needs_approval(cell, item, written) for item in cell.spec.commands):
            reasons.setdefault(cell.source.name, f"{cell.name} has a command that needs approval")
    importers = sorted(name for name, key in named.items() if name not in BUILTIN_SOURCES or key == "sandbox.whitelist")
    guarded = {folded(name): "code with more rights imports it" for name in layout.reach(reasons)}
    if UNREADABLE in guarded:
        return "some code with more rights can't be read, so its imports aren't known"
    guarded |= {folded(name): reason for name, reason in reasons.items()}
    for unit in sorted(units):
        if reason := guarded.get(unit_name(folded(unit))):
            return reason
        if importers and is_helper_name(unit):
            return (
                f"{importers[0]}, which has more rights, could import {unit} (not so a module in a cell's own folder)"
            )
        if written.sandbox.backend != host.settings.sandbox.backend or not _confines(host, unit):
            return "no sandbox would confine this code"
    return None


def _confines(host: "Host", name: str) -> bool:
    source = Source(name=name, origin=f"components/{name}.py", kind="folder", module=f"components.{name}")
    try:
        with closing(host.open_sandbox(source)) as sandbox:
            return sandbox.confines
    except CellhostError:
        return False


def _shown(change: Change, layout: Layout) -> str:
    if change.content is None:
        return f"{'Make the folder' if isinstance(change, NewFolder) else 'Remove'} {change.target}"
    old = b""
    if change.root.stat(change.path):
        with change.root.open(change.path) as file:
            old = file.read()
    before, after = ([line.decode(errors="replace") for line in text.splitlines()] for text in (old, change.content))
    lines = [f"Write {change.target}", *list(difflib.unified_diff(before, after, lineterm=""))[2:]]
    if change.path.suffix == ".py":
        helpers = layout.reach(imports_of(change.path.as_posix(), change.content))
        if entries := sorted(filter(None, map(layout.entry, helpers))):
            lines.append(f"These run with the same rights, since it imports them: {', '.join(entries)}")
    return "\n".join(lines)


def _ask_to_write(call: Call, reason: str, details: str) -> None:
    details = f"\n{printable(details)}\n"
    question = f"Change a cell's code, given that {printable(reason)}?"
    remedy = "The user can make the change by hand, or approve it in `cellhost chat`."
    try:
        call.require_approval(Approval(kind="write", question=question + details, remedy=remedy))
    except CallError as refusal:  # The model needn't be told what it has just written.
        raise CallError("denied", str(refusal).replace(details, "")) from None


def _outcome(host: "Host", layout: Layout, units: set[str], changes: Sequence[Change]) -> Result:
    """The commands of the cells that these units make up or help, or else their errors."""
    if not units or all(isinstance(change, NewFolder) for change in changes):
        return {"success": True}
    cells = [
        cell
        for cell in host.cells().values()
        if cell.source.root == str(host.settings.components_dir) and units & {*map(unit_name, cell.source.files)}
    ]
    errors = [
        str(error)
        for error in host.errors()
        if error.source.startswith("components/") and units & layout.reach([source_name(error.source)])
    ]
    written = [change for change in changes if change.content is not None and change.path.suffix == ".py"]
    errors = errors or [fault for change in written if (fault := _unreported_fault(change, layout))]
    if errors:
        serving = " The last good version still serves." if any(cell.load_error for cell in cells) else ""
        message = f"The change was saved, but doesn't load: {' '.join(errors)}{serving}"
        return CallError("exception", message, saved=True, loaded=False).result
    commands = {cell.name: [command.name for command in cell.spec.commands] for cell in cells}
    result: Result = {"success": True, "loaded": bool(cells), "tools": commands}
    if notes := [cell.unavailable for cell in cells if cell.unavailable]:
        result["note"] = " ".join(notes)
    elif written and not cells:
        result["note"] = (
            "No tool comes of it. A cell's file has a subclass of BaseCell and no leading underscore in its name, "
            "and settings.yaml mustn't turn it off (disabled_components, auto_enable)."
        )
    return result


def _unreported_fault(change: Change, layout: Layout) -> str | None:
    """What the host has no reason to notice: a helper that nothing imports yet, or a file that a folder hides."""
    path = change.path.as_posix()
    if path == f"{unit_name(path)}.py" and layout.entry(unit_name(path)) == unit_name(path):
        return f"components/{path} is hidden by the folder of the same name. Remove one of them."
    error = outline(path, change.content or b"").error
    return error and f"{change.target}, {error}"
