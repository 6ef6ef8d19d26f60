"""Where the `file` tool may go."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import NamedTuple

from cellhost import Call, CallError, shorten
from cellhost.authoring import SKILLS, builtin_dir, protected_paths
from cellhost.toolkit.paths import Root, real_path
from cellhost.toolkit.saved_files import SavedFiles

_CELLS = "components"
_PYTHONS_OWN = ("__init__.py", "__init__", "__pycache__")
_PYTHONS_SUFFIXES = ("", ".py", ".pyc", ".pth", ".so")
_FRONT_END_SUFFIXES = (".js", ".jsx", ".mjs", ".ts", ".tsx", ".vue", ".svelte", ".astro", ".css", ".scss", ".less")


class Place(NamedTuple):
    root: Root
    path: PurePath

    @property
    def absolute(self) -> Path:
        return self.root.folder / self.path


class Places:
    """The workspace and the components folder. For reading only, the skills that ship and the caller's saved files."""

    def __init__(self, call: Call, workspace: Path) -> None:
        settings = call.host.settings
        self._home = settings.home
        self.workspace = Root(workspace)
        self._cells = Root(settings.components_dir)
        self._shipped = Root(builtin_dir() / SKILLS)
        self._state = Root(settings.state_dir)
        self._saved = self._state.folder / SavedFiles.of(call).folder.relative_to(settings.state_dir)
        # The host keeps every workspace but the owner's in its state.
        self._own = [self._saved, *([workspace] if workspace.is_relative_to(self._state.folder) else [])]
        self._private = [*map(Path, protected_paths(settings)), self._state.folder]
        self._private_prefixes = tuple(f"{private}/" for private in self._private)
        if settings.home.is_relative_to(self._cells.folder):  # The host checks the workspace before it loads this tool.
            raise CallError("denied", f"{_CELLS} leads to a folder that holds the home. Give the cells their own.")

    def to_read(self, path: str, *, follow_last: bool = True, beside: Iterable[str] = ()) -> Place:
        """`beside` are the paths that are written along with this one."""
        real = real_path(self._anchor(path, beside) / path, follow_last=follow_last)
        if self.is_private(real):
            raise CallError("denied", "No tool can reach the home's settings.yaml, .env or .cellhost. Ask the user.")
        for root in [self._state] if real.is_relative_to(self._saved) else [self._cells, self._shipped, self.workspace]:
            if real.is_relative_to(root.folder):
                return Place(root, real.relative_to(root.folder))
        raise CallError(
            "denied",
            f"{shorten(path, 200)!r} leads outside what `file` may reach: the workspace ({self.workspace.folder}), "
            f"where relative paths start, and the cells and skills ({self._cells.folder}).",
        )

    def to_change(self, path: str, *, follow_last: bool = True, beside: Iterable[str] = ()) -> Place:
        place = self.to_read(path, follow_last=follow_last, beside=beside)
        if place.root is self._shipped:
            raise CallError("denied", f"This skill ships with cellhost. Write a copy in {self._cells.folder / SKILLS}.")
        if place.root is self._state:
            raise CallError("denied", "A saved result can only be read. Write what you need of it in the workspace.")
        if any(private.is_relative_to(place.absolute) for private in self._private):
            raise CallError("denied", f"{place.absolute} holds the host's own files, which no tool can change.")
        return place

    def to_write(self, path: str, *, beside: Iterable[str] = ()) -> Place:
        """Like `to_change`, but at the top of the components folder only a cell or a helper will do."""
        place = self.to_change(path, beside=beside)
        parts = place.path.parts
        if place.root is self._cells and parts and parts[0] != SKILLS:
            is_loose = len(parts) == 1 and place.path.suffix != ".py"
            if is_loose or parts[0].startswith(".") or parts[0] in _PYTHONS_OWN or "__pycache__" in parts:
                raise CallError(
                    "denied",
                    f"{self._cells.folder} is for cells: name.py, or a folder name/. "
                    f"For a folder of that name in the workspace, start the path with ./{_CELLS}/.",
                )
        return place

    def is_private(self, real: Path) -> bool:
        return f"{real}/".startswith(self._private_prefixes) and not any(map(real.is_relative_to, self._own))

    def shown(self, place: Place) -> str:
        """A short path that leads back to the same place."""
        if place.root is not self.workspace:
            return str(place.absolute)
        return f"./{place.path}" if place.path.parts[:1] == (_CELLS,) else str(place.path)

    def _anchor(self, path: str, beside: Iterable[str]) -> Path:
        """Load errors name cells as components/foo.py, and many a project has a components folder of its own."""
        top, _, rest = path.partition("/")
        if top != _CELLS:
            return self.workspace.folder
        entry = rest.lstrip("/").partition("/")[0]
        in_workspace = os.path.lexists(self.workspace.folder / _CELLS / entry)
        in_cells = bool(entry) and os.path.lexists(self._cells.folder / entry)
        is_front_end = path.lower().endswith(_FRONT_END_SUFFIXES) and not any(name.endswith(".py") for name in beside)
        # An empty folder among the cells is no cell yet: `mkdir` can't know what it is for.
        if is_front_end and entry != SKILLS and not (in_cells and _has_content(self._cells.folder / entry)):
            return self.workspace.folder
        if in_workspace != in_cells:
            return self.workspace.folder if in_workspace else self._home
        if not os.path.lexists(self.workspace.folder / _CELLS):
            is_other_file = entry == rest and PurePath(entry).suffix.lower() not in _PYTHONS_SUFFIXES
            return self.workspace.folder if is_other_file else self._home
        if in_cells or entry == SKILLS or any(name.endswith(".py") for name in (path, *beside)):
            raise CallError(
                "invalid_arguments",
                f"The workspace has a {_CELLS} folder too. For that one, start the path with ./{_CELLS}. "
                f"For the cells, start it with {self._cells.folder}.",
            )
        return self.workspace.folder


def _has_content(path: Path) -> bool:
    return not path.is_dir() or any(path.iterdir())
