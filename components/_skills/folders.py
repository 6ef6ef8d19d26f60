"""The folders in which skills are looked for, and the search of one."""

import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from cellhost import CellhostError, Settings
from cellhost.authoring import SKILLS, builtin_dir
from cellhost.toolkit.paths import Root

from .skill import FILE_NAME, Skipped, skill_file_among

INCOMING, OUTGOING = ".incoming", ".outgoing"
"""The installer's folders among the home's skills."""

_SHARED = ".agents/skills"
_NEVER_SKILLS = (".git", "node_modules", "__pycache__", "__MACOSX", INCOMING, OUTGOING)
_MAX_DEPTH = 5
_MAX_SEARCHED = 2000
_TRUST = "If you trust this folder, run `cellhost trust` in it."


class _Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    folders: tuple[str, ...] | None = None


class SkillFolder(NamedTuple):
    path: str
    source: str = "local"
    """The origin of a skill here that was never installed."""
    within: str | None = None
    """The folder that no link may lead out of, where somebody other than the user may have made links."""
    refusal: str | None = None
    """Why none of its skills is used."""
    is_unvetted: bool = False
    """Whether it lies in the workspace, where any cell or clone may have written it, and nobody chose it."""

    def root_for(self, path: str | Path) -> Root:
        """What to open the files under one of its folders with."""
        return Root(self.within or path)


class Found(NamedTuple):
    name: str
    file: str


def own_folder(settings: Settings) -> SkillFolder:
    """Where the installer puts skills."""
    cells = settings.components_dir
    return SkillFolder(str(cells / SKILLS), within=None if settings.trusted else str(cells))


def skill_folders(settings: Settings) -> list[SkillFolder]:
    """Those that win a name come first. An unvetted one takes no name from another."""
    try:
        chosen = msgspec.convert(settings.cells.get("skill_manager") or {}, _Config).folders
    except msgspec.ValidationError as error:
        raise CellhostError(f"Fix cells.skill_manager in settings.yaml: {str(error).replace('$.', '')}.") from None
    home, workspace = settings.home, settings.workspace_dir
    folders = [own_folder(settings)]
    for entry in (_SHARED, workspace / _SHARED, f"~/{_SHARED}") if chosen is None else chosen:
        path = Path(os.path.normpath(home / os.path.expanduser(entry)))
        if not settings.trusted and path.is_relative_to(home):
            folders.append(SkillFolder(str(path), within=str(home), refusal=f"This home isn't trusted. {_TRUST}"))
        elif path.is_relative_to(workspace):  # Any cell can make links there.
            folders.append(SkillFolder(str(path), within=str(workspace), is_unvetted=chosen is None))
        else:
            folders.append(SkillFolder(str(path)))
    folders.append(SkillFolder(str(builtin_dir() / SKILLS), "built-in"))
    return sorted(folders, key=lambda folder: folder.is_unvetted)


def search(folder: SkillFolder) -> Iterator[Found | Skipped]:
    """Each skill at any depth, nearest first, and whatever else at the top may have been meant as one."""
    pending: deque[tuple[str, tuple[str, ...]]] = deque([(folder.path, ())] if os.path.lexists(folder.path) else [])
    searched: set[str] = set()
    unexplained: set[str] = set()
    while pending:
        path, parts = pending.popleft()
        try:
            outcome = _look_in(path, parts, folder, searched)
        except OSError as error:
            outcome = _skipped(path, f"It can't be read: {error.strerror}.")
        if isinstance(outcome, list):
            pending += [(f"{path}/{name}", (*parts, name)) for name in outcome]
            unexplained.update(parts[:1] if len(parts) == 1 else ())
            if not parts:
                yield from _loose_files(path)
        else:
            unexplained.difference_update(parts[:1])
            yield outcome
    for name in sorted(name for name in unexplained if not _is_hidden(name)):
        yield _skipped(f"{folder.path}/{name}", f"It holds no {FILE_NAME}.")


def _look_in(path: str, parts: tuple[str, ...], folder: SkillFolder, searched: set[str]) -> Found | Skipped | list[str]:
    """The skill that a folder is, or else the names of the folders in it."""
    if folder.within and not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder.within)):
        cure = "Copy the skill, or link to it from components/skills in a trusted home."
        return _skipped(path, f"It is a link that leads out of {folder.within}. {cure}")
    if parts and os.path.lexists(f"{path}/{FILE_NAME}"):
        return _found(path, FILE_NAME, parts, folder)
    with os.scandir(path) as listing:
        entries = {entry.name: entry for entry in listing}
    if parts and (file_name := skill_file_among(entries)):
        return _found(path, file_name, parts, folder)
    if (real := os.path.realpath(path)) in searched:
        return []
    searched.add(real)
    names = sorted(name for name, entry in entries.items() if name not in _NEVER_SKILLS and _may_be_folder(entry))
    if names and (len(parts) >= _MAX_DEPTH or len(searched) > _MAX_SEARCHED):
        limits = f"{_MAX_DEPTH} levels and {_MAX_SEARCHED:,} folders"
        return _skipped(path, f"The search ends after {limits}. Move any skills in it nearer the top.")
    return names


def _found(path: str, file_name: str, parts: tuple[str, ...], folder: SkillFolder) -> Found | Skipped:
    file = f"{path}/{file_name}"
    if folder.refusal:
        return _skipped(path, folder.refusal)
    if hidden := next(filter(_is_hidden, parts), None):
        return _skipped(path, f"A folder whose name begins with `_` or `.` is switched off. Rename {hidden!a}.")
    if not "".join(parts).isprintable():
        return _skipped(path, "Its folder's name has a character that can't be shown. Rename it.")
    return Found(parts[-1], file)


def _loose_files(path: str) -> Iterator[Skipped]:
    for name in sorted(os.listdir(path)):
        is_markdown = name.lower().endswith(".md") and os.path.isfile(f"{path}/{name}")
        if is_markdown and not (_is_hidden(name) or name.lower().startswith("readme")):
            yield _skipped(f"{path}/{name}", f"A skill is a folder. Save this as {FILE_NAME} in one of its own.")
        elif name.lower().endswith((".skill", ".zip")):
            yield _skipped(f"{path}/{name}", "It is an archive. Install it from the workspace with skill_installer.")


def _may_be_folder(entry: os.DirEntry[str]) -> bool:
    """A link that leads nowhere may have led to a skill."""
    return os.path.isdir(entry) or (entry.is_symlink() and not os.path.exists(entry))


def _is_hidden(name: str) -> bool:
    return name.startswith(("_", "."))


def _skipped(path: str, reason: str) -> Skipped:
    path = path.encode(errors="backslashreplace").decode()
    return Skipped(os.path.basename(path), path, reason)
