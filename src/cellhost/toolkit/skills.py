"""The Agent Skills of a home: folders that each hold a SKILL.md."""

import os
import re
import stat
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import msgspec

from cellhost.authoring.layout import SKILLS
from cellhost.discovery.builtin import builtin_dir
from cellhost.errors import CallError, CellhostError, did_you_mean, shorten
from cellhost.settings.model import Settings
from cellhost.system.files import signature, write_atomically

FILE_NAMES = ("SKILL.md", "skill.md")

_MAX_BYTES = 1_000_000
_MAX_DESCRIPTION = 1024
_NAME = re.compile(r"[^\W_][\w-]{0,63}")


class Skill(NamedTuple):
    name: str
    """The name of its folder."""
    description: str
    file: str
    """The path of its SKILL.md."""
    frontmatter: dict[str, Any]
    warnings: list[str]
    """Where it departs from the specification."""


class Skipped(NamedTuple):
    """A skill that can't be used."""

    name: str
    file: str
    reason: str


class Origin(msgspec.Struct, frozen=True):
    source: str
    installed_at: str
    updated_at: str


class Shelf:
    """The skills in a home's components/skills/, over those that ship with cellhost.

    It follows the disk, and reads a file again only when it has changed.
    """

    def __init__(self, settings: Settings) -> None:
        self.folder = settings.components_dir / SKILLS
        self._shipped = builtin_dir() / SKILLS
        self._index = self.folder / "_index.json"
        self._read: dict[tuple[str, tuple[int, ...]], Skill | Skipped] = {}

    def scan(self) -> dict[str, Skill | Skipped]:
        """Everything on the shelf, by name and in order."""
        found = _skill_files(self._shipped) | _skill_files(self.folder)
        before = self._read
        self._read = now = {key: before.get(key) or _load(name, key[0]) for name, key in sorted(found.items())}
        return {item.name: item for item in now.values()}

    def find(self, name: str) -> Skill | Skipped:
        """The name is only ever compared, so one that is a path finds nothing."""
        everything = self.scan()
        by_folded_name = {_folded(other): item for other, item in everything.items()}
        if found := everything.get(name) or by_folded_name.get(_folded(name)):
            return found
        hint = did_you_mean(name, everything) or " `list` of skill_manager shows the names."
        raise CallError("invalid_arguments", f"There is no skill {shorten(name)!r}.{hint}")

    def is_shipped(self, skill: Skill | Skipped) -> bool:
        return Path(skill.file).parents[1] != self.folder

    def origins(self) -> dict[str, Origin]:
        """What the installer has recorded. Skills work without it, so a damaged index counts as empty."""
        try:
            return msgspec.json.decode(self._index.read_bytes(), type=dict[str, Origin])
        except (OSError, msgspec.DecodeError):
            return {}

    def save_origins(self, origins: dict[str, Origin]) -> None:
        if origins != self.origins():
            write_atomically(self._index, msgspec.json.format(msgspec.json.encode(origins)))

    def origins_of(self, skills: Iterable[Skill | Skipped]) -> dict[str, Origin]:
        """As recorded, or for a skill that was never installed, as its file tells."""
        recorded, origins = self.origins(), {}
        for skill in skills:
            shipped, changed = self.is_shipped(skill), timestamp(os.stat(skill.file).st_mtime)
            known = None if shipped else recorded.get(skill.name)
            origins[skill.name] = known or Origin("built-in" if shipped else "local", changed, changed)
        return origins


def read_skill(name: str, file: str | Path) -> tuple[Skill, str]:
    """A skill and its instructions. The error says why it can't be used."""
    from cellhost.toolkit.front_matter import split_front_matter

    try:
        fields, body = split_front_matter(_read_text(file))
        description = fields.get("description")
        if not (isinstance(description, str) and description.strip()):
            raise CellhostError("it has no description. Add `description: what it does, and when to use it` as text")
    except CellhostError as error:
        raise CallError("invalid_arguments", f"The SKILL.md of {name} can't be used: {error}.") from None
    warnings = []
    if fields.get("name") != name:
        warnings.append(f"Its front matter should say `name: {name}`, as its folder does.")
    if len(description := description.strip()) > _MAX_DESCRIPTION:
        warnings.append(f"Its description has {len(description):,} characters; keep it to {_MAX_DESCRIPTION:,}.")
    return Skill(name, description, str(file), fields, warnings), body


def legal_name(name: object) -> str | None:
    """The name as a new skill's folder would have it, or None if no folder may."""
    return _folded(name) if isinstance(name, str) and _NAME.fullmatch(_folded(name)) else None


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _folded(name: str) -> str:
    return normalize("NFC", name).strip().lower()


def _skill_files(folder: Path) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Each skill's file and that file's signature."""
    found = {}
    for name in os.listdir(folder) if folder.is_dir() else ():
        if name.isprintable() and not name.startswith(("_", ".")):
            for file in (f"{folder}/{name}/{file_name}" for file_name in FILE_NAMES):
                if mark := signature(file):
                    found[name] = (file, mark)
                    break
    return found


def _load(name: str, file: str) -> Skill | Skipped:
    try:
        return read_skill(name, file)[0]
    except CallError as error:
        return Skipped(name, file, str(error))


def _read_text(file: str | Path) -> str:
    try:
        status = os.stat(file)
        if not stat.S_ISREG(status.st_mode):
            raise CellhostError("it isn't a regular file")
        if status.st_size > _MAX_BYTES:
            raise CellhostError(f"it is over the limit of {_MAX_BYTES:,} bytes. Move details into other files")
        return Path(file).read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise CellhostError("it isn't UTF-8 text. Save it as UTF-8") from None
    except OSError as error:
        raise CellhostError(error.strerror) from None
