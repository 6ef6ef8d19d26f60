"""All the skills that a host has."""

import logging
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from cellhost import CallError, HostApi, did_you_mean, shorten

from .folders import Found, SkillFolder, own_folder, search, skill_folders
from .skill import Skill, Skipped, folded, read_skill

_log = logging.getLogger("cellhost.cells.skill_manager")


class Entry(NamedTuple):
    """The skill that has a name, whether or not it can be used."""

    skill: Skill | Skipped
    folder: SkillFolder
    changed: float

    @property
    def changed_at(self) -> str:
        return timestamp(self.changed)


class Contents(NamedTuple):
    entries: dict[str, Entry]
    """By name, in order."""
    skipped: list[Skipped]

    @property
    def skills(self) -> list[Skill]:
        return [entry.skill for entry in self.entries.values() if isinstance(entry.skill, Skill)]

    def find(self, name: str) -> Entry:
        """The name is only ever compared, so one that is a path finds nothing."""
        by_folded_name = {folded(other): entry for other, entry in self.entries.items()}
        if found := self.entries.get(name) or by_folded_name.get(folded(name)):
            return found
        reasons = (f" {item.file}: {item.reason}" for item in self.skipped if folded(item.name) == folded(name))
        offered = [skill.name for skill in self.skills if not skill.is_user_only]
        hint = next(reasons, "") or did_you_mean(name, offered) or " `list` of skill_manager shows the names."
        raise CallError("invalid_arguments", f"There is no skill {shorten(name)!r}.{hint}")


class Catalog:
    """It follows the disk, and reads a file again only when it has changed."""

    def __init__(self, host: HostApi) -> None:
        self._host = host
        self._read: dict[tuple[object, ...], Entry] = {}
        self._logged: set[Skipped] = set()

    @property
    def own(self) -> SkillFolder:
        return own_folder(self._host.settings)

    def scan(self) -> Contents:
        entries: dict[str, Entry] = {}
        skipped, read = [], {}
        for folder in skill_folders(self._host.settings):
            for found in search(folder):
                if isinstance(found, Skipped):
                    skipped.append(found)
                elif (holder := entries.get(found.name)) is None:
                    key = (found, folder, *_signature(found.file))
                    entries[found.name] = read[key] = self._read.get(key) or self._load(found, folder)
                elif os.path.realpath(holder.skill.file) != os.path.realpath(found.file):
                    skipped.append(Skipped(*found, f"{holder.skill.file} has the same name, and is used instead."))
        self._read = read
        broken = [entry.skill for entry in entries.values() if isinstance(entry.skill, Skipped)]
        contents = Contents(dict(sorted(entries.items())), list(dict.fromkeys(broken + skipped)))
        for item in set(contents.skipped) - self._logged:
            _log.warning("Skipped %s: %s", item.file, item.reason)
        self._logged = set(contents.skipped)
        return contents

    def _load(self, found: Found, folder: SkillFolder) -> Entry:
        try:
            if self._host.home.is_relative_to(os.path.realpath(Path(found.file).parent)):
                raise CallError("denied", f"The folder of {found.name} holds the home. Give the skill its own.")
            skill, _ = read_skill(*found, folder.within)
            return Entry(skill, folder, os.stat(found.file).st_mtime)
        except (CallError, OSError) as error:
            return Entry(Skipped(*found, str(error)), folder, 0)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _signature(file: str) -> tuple[int, ...]:
    try:
        status = os.stat(file)
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
