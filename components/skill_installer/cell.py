"""The installer's commands."""

import os
import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from cellhost import BaseCell, CallError
from cellhost.authoring.changes import touches_cells
from cellhost.toolkit.paths import Root
from cellhost.toolkit.skills import Origin, Shelf, Skipped, legal_name, read_skill, timestamp

from .staging import Stage, staging

_TEMPLATE = """\
---
name: {name}
description: An unfinished skill, with no instructions yet.
---

Replace the description with what this skill does and when to use it, and this text with the steps to follow.
"""


class SkillInstaller(BaseCell):
    """Adds, changes and removes skills. A skill is a folder with a SKILL.md: front matter, then instructions."""

    cell_name = "skill_installer"

    def _cmd_install(
        self, name: str = "", source: str = "", content: str = "", source_dir: str = "", archive_path: str = ""
    ) -> dict[str, Any]:
        """Install from one of content, source_dir and archive_path. A name alone makes a template.

        Args:
            name: The skill's name, of letters, digits, - and _.
            source: A note of where it came from. Nothing is downloaded.
            content: The text of SKILL.md: `name:` and `description:` between two `---` lines, then Markdown.
            source_dir: A folder in the workspace.
            archive_path: A .zip, .skill, .tar or .tar.gz file in the workspace.
        """
        if sum(map(bool, (content, source_dir, archive_path))) > 1:
            raise CallError("invalid_arguments", "Give only one of `content`, `source_dir` and `archive_path`.")
        path = source_dir or archive_path
        if name or not (content or path):
            name = _checked_name(name)
        source = source or path or ("content" if content else "template")
        with staging(self.data_dir, self._shelf.folder) as stage:
            if path:
                files = stage.add_files(self.workspace, path, is_archive=bool(archive_path))
            else:
                files = [stage.add_text(content or _TEMPLATE.format(name=name))]
            if name or len(files) == 1:
                file = _pick(files, name)
                return self._install_one(stage, file, name or stage.name_for(file, _stem(path)), source)
            return self._install_all(stage, files, source)

    def _cmd_update(self, name: str, content: str = "", source_dir: str = "") -> dict[str, Any]:
        """Replace a skill's SKILL.md with content, or all its files with source_dir.

        Args:
            name: The skill's name, of letters, digits, - and _.
            content: The text of SKILL.md: `name:` and `description:` between two `---` lines, then Markdown.
            source_dir: A folder in the workspace.
        """
        if bool(content) == bool(source_dir):
            raise CallError("invalid_arguments", "Give exactly one of `content` and `source_dir`.")
        with staging(self.data_dir, self._shelf.folder) as stage:
            old = self._shelf.find(name)
            name, place = old.name, self._shelf.folder / old.name
            self._refuse_cells([name])
            if content:
                file = stage.add_text(content)
            else:
                file = _pick(stage.add_files(self.workspace, source_dir, is_archive=False), name)
            skill, _ = read_skill(name, file)
            if content and not self._shelf.is_shipped(old):
                # A root refuses a link that leads out of it, so a skill kept elsewhere is never rewritten.
                Root(self._shelf.folder).write(old.file, content.encode())
                result = Path(old.file)
            else:
                stage.publish(file, name)
                result = place / file.name
            self._record([name])
        reply = {"updated": name, "skill_md_path": str(result), "content_updated": True, "warnings": skill.warnings}
        return {"success": True} | reply

    def _cmd_uninstall(self, name: str) -> dict[str, Any]:
        """Remove a skill and its files.

        Args:
            name: The skill's name, of letters, digits, - and _.
        """
        with staging(self.data_dir, self._shelf.folder) as stage:
            skill = self._shelf.find(name)
            if self._shelf.is_shipped(skill):
                raise CallError("denied", f"{skill.name} ships with cellhost. `update` gives this home its own.")
            self._refuse_cells([skill.name])
            stage.withdraw(skill.name)
            self._shelf.save_origins({key: item for key, item in self._shelf.origins().items() if key != skill.name})
        return {"success": True, "uninstalled": skill.name, "removed_dir": str(self._shelf.folder / skill.name)}

    def _cmd_refresh_index(self) -> dict[str, Any]:
        """Record the skills that were added or removed by hand. They work without this."""
        with staging(self.data_dir, self._shelf.folder):
            everything, before = self._shelf.scan().values(), self._shelf.origins()
            after = self._shelf.origins_of(item for item in everything if not self._shelf.is_shipped(item))
            self._shelf.save_origins(after)
        return {
            "success": True,
            "updated": sorted(after.keys() - before.keys()),
            "removed": sorted(before.keys() - after.keys()),
            "total": sum(not isinstance(item, Skipped) for item in everything),
        }

    @cached_property
    def _shelf(self) -> Shelf:
        return Shelf(self.current_call().host.settings)

    def _install_one(self, stage: Stage, file: Path, name: str, source: str) -> dict[str, Any]:
        if name in self._taken_names():
            raise CallError("invalid_arguments", f"There is already a skill {name}. `update` replaces it.")
        skill, _ = read_skill(name, file)
        self._refuse_cells([name])
        stage.publish(file, name)
        self._record([name], source)
        return {
            "success": True,
            "message": f"Installed {name}.",
            "installed": [name],
            "skill_name": name,
            "skill_dir": str(self._shelf.folder / name),
            "skill_md_path": str(self._shelf.folder / name / file.name),
            "source": source,
            "warnings": skill.warnings,
            "next_step": "`get_info` of skill_manager reads it, and `update` changes it.",
        }

    def _install_all(self, stage: Stage, files: list[Path], source: str) -> dict[str, Any]:
        """All that are new, or none if any is broken."""
        taken = self._taken_names()
        new: dict[str, Path] = {}
        skipped, errors = [], []
        for file in files:
            try:
                name = stage.name_for(file, "")
            except CallError as error:
                errors.append(str(error))
                continue
            if name in taken:
                skipped.append(name)
            elif new.setdefault(name, file) != file:
                errors.append(f"Two skills are called {name}.")
        if errors:
            summary = f"Nothing was installed. {errors[0]} Mend the errors, or pick one skill with `name`."
            return CallError("invalid_arguments", summary, installed=[], skipped=skipped, errors=errors).result
        self._refuse_cells(new)
        for name, file in new.items():
            stage.publish(file, name)
        self._record(list(new), source)
        return {"success": True, "installed": list(new), "skipped": skipped, "errors": []}

    def _refuse_cells(self, names: Iterable[str]) -> None:
        """A cell may be a link to a skill's script, and only `file` asks for the approval that its code may need."""
        folder = self._shelf.folder.resolve()
        if touches_cells(self.current_call().host, [folder / name for name in names]):
            raise CallError("denied", "A cell in components/ links to this skill's files. Change them with `file`.")

    def _taken_names(self) -> set[str]:
        """A folder without a SKILL.md is somebody's work too."""
        others = os.listdir(self._shelf.folder) if self._shelf.folder.is_dir() else []
        return {name.lower() for name in (*self._shelf.scan(), *others)}

    def _record(self, names: list[str], source: str | None = None) -> None:
        """Note an install from `source`, or without one an update."""
        origins, now = self._shelf.origins(), timestamp(time.time())
        for name in names:
            old = None if source else origins.get(name)
            origins[name] = Origin(old.source, old.installed_at, now) if old else Origin(source or "local", now, now)
        self._shelf.save_origins(origins)


def _checked_name(name: str) -> str:
    if legal := legal_name(name):
        return legal
    rule = "Use up to 64 letters, digits, - and _, beginning with a letter or a digit."
    raise CallError("invalid_arguments", f"{name[:80]!r} can't be a skill's `name`. {rule}")


def _pick(files: list[Path], name: str) -> Path:
    matching = files if len(files) == 1 else [file for file in files if file.parent.name.lower() == name.lower()]
    if len(matching) != 1:
        found = ", ".join(file.parent.name for file in files[:20])
        raise CallError("invalid_arguments", f"`name` must pick one of the {len(files)} skills there: {found}.")
    return matching[0]


def _stem(path: str) -> str:
    return Path(path).name.partition(".")[0]
