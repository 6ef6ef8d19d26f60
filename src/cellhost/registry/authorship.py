"""Remembers, by its content, the code that a model wrote, and which of it a person has agreed to."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from cellhost.discovery.syntax import source_text
from cellhost.errors import CellhostError, SettingsError
from cellhost.records.settings import Settings
from cellhost.records.sources import Source
from cellhost.settings import trust
from cellhost.settings.places import cells_folders, state_path
from cellhost.system.display import quoted_lines
from cellhost.system.files import contains, digest
from cellhost.system.private_files import open_private, user_state_dir

_FOLDER = "model-written"


class Authorship:
    """Each mark is kept twice: in the home, to move with it, and in the user's state, to outlive the home's."""

    def __init__(self, settings: Callable[[], Settings]) -> None:
        self._settings = settings

    def record(self, contents: Iterable[bytes]) -> None:
        """Mark what a model is about to write. It must come first, so that no revision ever loads unmarked."""
        for mark in _marks(contents):
            for folder in self._folders():
                with suppress(OSError):
                    open_private(folder / mark, "ab").close()
            if not self._has_any([mark]):
                state = self._settings().state_dir
                raise CellhostError(f"Nothing was written, since its author can't be recorded. Make {state} writable.")

    def listing(self, files: Mapping[str, bytes]) -> str:
        """For a person to read: those of these files that a model wrote, or all of them if none is known to be."""
        marked = {path: content for path, content in files.items() if self._has_any(_marks([content]))}
        return "\n".join(
            quoted_lines(path, source_text(content)) for path, content in sorted((marked or files).items())
        )

    def is_by_model(self, source: Source) -> bool:
        """Whether a model wrote any file of this revision, or could have through a cell."""
        if source.built_in or not source.files:
            return False
        return self._has_any(_marks(source.files.values())) or self._is_open_to_cells(source)

    def is_approved(self, source: Source) -> bool:
        return trust.recalls(self._settings().home, _approval(source))

    def approve(self, source: Source) -> None:
        """Call it only on a person's word. It covers this revision and no other."""
        trust.remember(self._settings().home, _approval(source))

    def _has_any(self, marks: list[str]) -> bool:
        return any(os.path.lexists(folder / mark) for folder in self._folders() for mark in marks)

    def _folders(self) -> list[Path]:
        folders = []
        with suppress(SettingsError):
            folders.append(state_path(self._settings(), _FOLDER))
        with suppress(OSError, RuntimeError):  # A service's user may have no home folder.
            folders.append(user_state_dir() / _FOLDER)
        return folders

    def _is_open_to_cells(self, source: Source) -> bool:
        settings = self._settings()
        granted = (path for grant in settings.sandbox.grants.values() for path in grant.write)
        writable = [
            *cells_folders(settings),
            *(os.path.join(settings.home, os.path.expanduser(path)) for path in granted),
        ]
        files = [os.path.realpath(os.path.join(source.root, file)) for file in source.files] if source.root else []
        return any(contains(folder, file) for folder in map(os.path.realpath, writable) for file in files)


def _marks(contents: Iterable[bytes]) -> list[str]:
    """White space doesn't count, since git and editors change it unasked."""
    return [digest(bare) for content in contents if (bare := b"".join(content.removeprefix(b"\xef\xbb\xbf").split()))]


def _approval(source: Source) -> str:
    return f"context for {digest(*sorted(source.files.values()))}"
