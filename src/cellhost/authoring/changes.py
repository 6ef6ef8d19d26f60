"""Makes a model's changes to a home's cells: with approval where they need it, and on record as the model's."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from msgspec.structs import replace

from cellhost.authoring.cells import CellHost, locked
from cellhost.authoring.guard import ChangeGuard
from cellhost.authoring.layout import Layout, imports_of
from cellhost.authoring.outcome import outcome
from cellhost.discovery.syntax import source_text
from cellhost.errors import CallError, Result
from cellhost.records.approvals import Approval
from cellhost.records.calls import Call
from cellhost.registry.authorship import Authorship
from cellhost.system.display import printable, quoted_lines
from cellhost.toolkit.paths import Root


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


class _Proposal(NamedTuple):
    """What a person is shown, and the bytes that it stands for. A yes covers an equal proposal and no other."""

    reason: str
    details: str
    contents: tuple[bytes | None, ...]
    code: dict[str, bytes]


def touches_cells(host: CellHost, paths: Iterable[Path]) -> bool:
    """Whether a change at any of these real paths must go through `change_cells`."""
    return bool(Layout(host.settings.components_dir).units_at(paths))


def change_cells(
    call: Call,
    plan: Callable[[], Sequence[Change]],
    carry_out: Callable[[Change], object] = lambda change: change.carry_out(),
) -> Result:
    """Make some changes, and report on the cells once they have loaded.

    `plan` must change nothing. It runs several times, last under a lock, so that a yes covers what was shown.
    """
    host: CellHost = call.host
    layout, approved = Layout(host.settings.components_dir), None
    while True:
        host.reload([])  # The rule must see the settings under which the change will load.
        guard = ChangeGuard(host, layout, _units(plan(), layout))
        with locked(host):
            changes = plan()
            if _units(changes, layout) != guard.units:
                continue
            reason = guard.reason()
            proposal = _propose(reason, changes, layout, guard.units) if reason else None
            if proposal is None or proposal == approved:
                Authorship(lambda: host.settings).record(change.content or b"" for change in changes)
                for change in changes:
                    carry_out(change)
                break
        question = f"Change a cell's code, given that {proposal.reason}?"
        remedy = "The user can make the change by hand, or approve it in `cellhost chat`."
        require_approval(call, Approval(kind="write", question=printable(question), remedy=remedy), proposal.details)
        approved = proposal
    host.reload([host.settings.components_dir / f"{unit}.py" for unit in guard.units])
    if not guard.units or all(isinstance(change, NewFolder) for change in changes):
        return {"success": True}
    return outcome(host, layout, guard.units, _python_files(changes, layout))


def require_approval(call: Call, approval: Approval, details: str) -> None:
    """Show the person the details too. A refusal leaves them out, since the model knows what it wrote."""
    details = f"\n{printable(details)}\n"
    try:
        call.require_approval(replace(approval, question=approval.question + details))
    except CallError as refusal:
        raise CallError("denied", str(refusal).replace(details, ""), **refusal.details) from None


def _units(changes: Sequence[Change], layout: Layout) -> set[str]:
    return layout.units_at(change.target for change in changes)


def _python_files(changes: Sequence[Change], layout: Layout) -> dict[str, bytes]:
    """By the path under which each is imported, which a link can make different from where it is written."""
    return {
        path: change.content
        for change in changes
        if change.content is not None
        for path in layout.code_paths_at(change.target)
    }


def _propose(reason: str, changes: Sequence[Change], layout: Layout, units: set[str]) -> _Proposal:
    written = _python_files(changes, layout)
    imported = layout.reach(unit for path, content in written.items() for unit in imports_of(path, content))
    lines = [line for change in changes for line in _shown(change)]
    if entries := sorted(filter(None, map(layout.entry, imported - units))):
        lines.append(f"These run with the same rights, since it imports them: {', '.join(entries)}")
    new_code = layout.code_of(imported - layout.reach(units))
    lines += [quoted_lines(path, source_text(content)) for path, content in new_code.items() if path not in written]
    contents = tuple(change.content for change in changes)
    return _Proposal(reason, "\n".join(lines), contents, layout.code_of(imported | units))


def _shown(change: Change) -> list[str]:
    if change.content is None:
        return [f"{'Make the folder' if isinstance(change, NewFolder) else 'Remove'} {str(change.target)!r}"]
    old = b""
    if change.root.stat(change.path):
        with change.root.open(change.path) as file:
            old = file.read()
    before, after = (source_text(content).split("\n") if content else [] for content in (old, change.content))
    return [f"Write {str(change.target)!r}", *list(difflib.unified_diff(before, after, lineterm=""))[2:]]
