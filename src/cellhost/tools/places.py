"""Where the `file` tool may go."""

import os
from pathlib import Path, PurePath
from typing import NamedTuple

from cellhost.authoring.layout import SKILLS
from cellhost.discovery.builtin import builtin_dir
from cellhost.errors import CallError, shorten
from cellhost.settings.model import Settings
from cellhost.toolkit.paths import Root, real_path

_CELLS = "components"
_PYTHONS_OWN = ("__init__.py", "__init__", "__pycache__")


class Place(NamedTuple):
    root: Root
    path: PurePath

    @property
    def absolute(self) -> Path:
        return self.root.folder / self.path


class Places:
    """The workspace, the components folder with its skills, and for reading only, the skills that ship."""

    def __init__(self, settings: Settings) -> None:
        self._home = settings.home
        self.workspace = Root(settings.workspace_dir)
        self._cells = Root(settings.components_dir)
        self._shipped = Root(builtin_dir() / SKILLS)
        self._private = [real_path(path) for path in (settings.file, settings.home / ".env", settings.state_dir)]
        if settings.home.is_relative_to(self._cells.folder):  # The host checks the workspace before it loads this tool.
            raise CallError("denied", f"{_CELLS} leads to a folder that holds the home. Give the cells their own.")

    def to_read(self, path: str, *, follow_last: bool = True) -> Place:
        real = real_path(self._anchor(path) / path, follow_last=follow_last)
        if self.is_private(real):
            raise CallError("denied", "No tool can reach settings.yaml, .env or .cellhost. Ask the user.")
        for root in (self._cells, self._shipped, self.workspace):
            if real.is_relative_to(root.folder):
                return Place(root, real.relative_to(root.folder))
        raise CallError(
            "denied",
            f"{shorten(path, 200)!r} leads outside what `file` may reach: the workspace ({self.workspace.folder}), "
            f"where relative paths start, and the cells and skills ({self._cells.folder}).",
        )

    def to_change(self, path: str, *, follow_last: bool = True) -> Place:
        place = self.to_read(path, follow_last=follow_last)
        if place.root is self._shipped:
            raise CallError("denied", f"This skill ships with cellhost. Write a copy in {self._cells.folder / SKILLS}.")
        if any(private.is_relative_to(place.absolute) for private in self._private):
            raise CallError("denied", f"{place.absolute} holds the host's own files, which no tool can change.")
        return place

    def to_write(self, path: str) -> Place:
        """Like `to_change`, but at the top of the components folder only a cell or a helper will do."""
        place = self.to_change(path)
        parts = place.path.parts
        if place.root is self._cells and parts and parts[0] != SKILLS:
            is_stray = len(parts) == 1 and place.path.suffix != ".py"
            if is_stray or parts[0].startswith(".") or parts[0] in _PYTHONS_OWN or "__pycache__" in parts:
                raise CallError(
                    "denied",
                    f"{self._cells.folder} is for cells: name.py, or a folder name/. "
                    f"For a folder of that name in the workspace, start the path with ./{_CELLS}/.",
                )
        return place

    def is_private(self, real: Path) -> bool:
        return any(real.is_relative_to(private) for private in self._private)

    def shown(self, place: Place) -> str:
        """A short path that leads back to the same place."""
        if place.root is not self.workspace:
            return str(place.absolute)
        return f"./{place.path}" if place.path.parts[:1] == (_CELLS,) else str(place.path)

    def _anchor(self, path: str) -> Path:
        """Load errors name cells as components/foo.py, so that spelling must work too."""
        if path.partition("/")[0] != _CELLS:
            return self.workspace.folder
        if os.path.lexists(self.workspace.folder / _CELLS):
            raise CallError(
                "invalid_arguments",
                f"The workspace has a {_CELLS} folder too. For that one, start the path with ./{_CELLS}. "
                f"For the cells, start it with {self._cells.folder}.",
            )
        return self._home
