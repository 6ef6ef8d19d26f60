"""_index.json, which records where the home's own skills came from."""

import stat
from contextlib import suppress
from pathlib import Path

import msgspec

from cellhost import CallError

from .catalog import Entry
from .folders import SkillFolder

_MAX_BYTES = 20_000_000


class Origin(msgspec.Struct, frozen=True):
    source: str
    installed_at: str
    updated_at: str


class Index:
    """Skills work without it, so one that is damaged, or is a link, counts as empty and is replaced."""

    def __init__(self, folder: SkillFolder) -> None:
        self._folder = folder
        self._root = folder.root_for(folder.path)
        self._path = Path(folder.path, "_index.json")
        self.origins: dict[str, Origin] = {}
        with suppress(CallError, msgspec.DecodeError):
            if not self._is_link():
                with self._root.open(self._path) as file:
                    self.origins = msgspec.json.decode(file.read(_MAX_BYTES), type=dict[str, Origin])

    def origin_of(self, entry: Entry) -> Origin:
        """As recorded, or for a skill that was never installed, as its file tells."""
        recorded = self.origins.get(entry.skill.name) if entry.folder == self._folder else None
        return recorded or Origin(entry.folder.source, entry.changed_at, entry.changed_at)

    def save(self, origins: dict[str, Origin]) -> None:
        if origins != self.origins:
            if self._is_link():
                self._root.remove(self._path)
            self._root.write(self._path, msgspec.json.format(msgspec.json.encode(origins)))
            self.origins = origins

    def _is_link(self) -> bool:
        status = self._root.stat(self._path, follow_last=False)
        return status is not None and stat.S_ISLNK(status.st_mode)
