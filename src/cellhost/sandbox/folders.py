"""Notices when a folder that a worker was given has been deleted or replaced.

The kernel grants a folder and not its name, so such a worker could do nothing in the new one.
"""

import os
from collections.abc import Iterable
from time import monotonic

from cellhost.records.calls import Call
from cellhost.records.policies import Policy
from cellhost.records.sources import Source
from cellhost.system.files import file_identity

_PAUSE_SECONDS = 20e-6
"""Too short to delete a folder and make it again."""
_RECHECK_SECONDS = 0.01


class FolderCheck:
    """A look costs a tenth of a quick call, so calls that follow one another with no pause share one."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._identities = {path: file_identity(path) for path in paths}
        self._good_until = self._recheck_at = 0.0

    def add(self, path: str) -> None:
        self._identities[path] = file_identity(path)

    def replaced(self, call: Call) -> str | None:
        """A path that isn't what it was at first."""
        if call.created > self._good_until:
            for path, identity in self._identities.items():
                if file_identity(path) != identity:
                    return path
            self._recheck_at = monotonic() + _RECHECK_SECONDS
        self._good_until = 0
        return None

    def note_success(self) -> None:
        if (now := monotonic()) < self._recheck_at:
            self._good_until = now + _PAUSE_SECONDS


def given_paths(source: Source, policy: Policy) -> list[str]:
    """A worker imports the source's own files from memory, and lives on when they are saved anew."""
    return [*policy.write, *(path for path in policy.read if path not in source.read)]


def temp_folder() -> str:
    """The system's, made again if it is gone, since `tempfile` remembers its first choice."""
    from tempfile import gettempdir

    os.makedirs(folder := gettempdir(), exist_ok=True)
    return folder
