"""The installer's commands."""

import os
import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from cellhost import BaseCell, CallError
from cellhost.authoring import touches_cells
from cellhost.toolkit.paths import Root

from .._skills.catalog import Catalog, timestamp
from .._skills.index import Index, Origin
from .._skills.skill import legal_name, read_skill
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
        wanted = name
        if name or not (content or path):
            name = _checked_name(name.rpartition("/")[2] if path else name)
        source = source or path or ("content" if content else "template")
        with staging(self.data_dir, self._catalog.own) as stage:
            if path:
                files = stage.add_files(self.workspace, path, is_archive=bool(archive_path))
            else:
                files = [stage.add_text(content or _TEMPLATE.format(name=name))]
            if name or len(files) == 1:
                file = _pick(stage, files, wanted)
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
        with staging(self.data_dir, self._catalog.own) as stage:
            old = self._catalog.scan().find(name)
            name, place = old.skill.name, self._folder / old.skill.name
            if old.folder == self._catalog.own:
                place = Path(old.skill.file).parent
            self._refuse_cells([place])
            if content:
                file = stage.add_text(content)
            else:
                file = _pick(stage, stage.add_files(self.workspace, source_dir, is_archive=False), name)
            warnings, left_out = read_skill(name, file)[0].warnings, _left_out(stage, [file])
            if content and old.folder == self._catalog.own:
                # A root refuses a link that leads out of it, so a skill kept elsewhere is never rewritten.
                Root(self._folder).write(old.skill.file, content.encode())
                result = Path(old.skill.file)
            else:
                if content and os.listdir(Path(old.skill.file).parent) != [Path(old.skill.file).name]:
                    cure = "Change it there, or give the whole skill as `source_dir`."
                    raise CallError("denied", f"{name} has more files, and is kept in {old.folder.path}. {cure}")
                stage.publish(file, self._movable(place))
                result = place / file.name
            self._record([name])
        reply = {"updated": name, "skill_md_path": str(result), "content_updated": True, "warnings": warnings}
        return {"success": True} | reply | left_out

    def _cmd_uninstall(self, name: str) -> dict[str, Any]:
        """Remove a skill and its files.

        Args:
            name: The skill's name, of letters, digits, - and _.
        """
        with staging(self.data_dir, self._catalog.own) as stage:
            entry, index = self._catalog.scan().find(name), Index(self._catalog.own)
            name, place = entry.skill.name, Path(entry.skill.file).parent
            if entry.folder.source == "built-in":
                raise CallError("denied", f"{name} ships with cellhost. `update` gives this home its own.")
            if entry.folder != self._catalog.own:
                raise CallError("denied", f"{name} is shared with other programs. The user can delete {place}.")
            self._refuse_cells([place])
            stage.withdraw(self._movable(place))
            index.save({key: item for key, item in index.origins.items() if key != name})
        return {"success": True, "uninstalled": name, "removed_dir": str(place)}

    def _cmd_refresh_index(self) -> dict[str, Any]:
        """Record the skills that were added or removed by hand. They work without this."""
        with staging(self.data_dir, self._catalog.own):
            contents, index = self._catalog.scan(), Index(self._catalog.own)
            own = {name: entry for name, entry in contents.entries.items() if entry.folder == self._catalog.own}
            before = index.origins
            index.save({name: index.origin_of(entry) for name, entry in own.items()})
        return {
            "success": True,
            "updated": sorted(own.keys() - before.keys()),
            "removed": sorted(before.keys() - own.keys()),
            "total": len(contents.skills),
        }

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog(self.current_call().host)

    @property
    def _folder(self) -> Path:
        return Path(self._catalog.own.path)

    def _movable(self, place: Path) -> Path:
        """A skill's folder, unless it lies in a collection that is linked in from elsewhere."""
        Root(self._folder).resolve(place, follow_last=False)
        return place

    def _install_one(self, stage: Stage, file: Path, name: str, source: str) -> dict[str, Any]:
        if name in self._taken_names():
            raise CallError("invalid_arguments", f"There is already a skill {name}. `update` replaces it.")
        skill, _ = read_skill(name, file)
        self._refuse_cells([self._folder / name])
        stage.publish(file, self._folder / name)
        self._record([name], source)
        return {
            "success": True,
            "message": f"Installed {name}.",
            "installed": [name],
            "skill_name": name,
            "skill_dir": str(self._folder / name),
            "skill_md_path": str(self._folder / name / file.name),
            "source": source,
            "warnings": skill.warnings,
            "next_step": "`get_info` of skill_manager reads it, and `update` changes it.",
        } | _left_out(stage, [file])

    def _install_all(self, stage: Stage, files: list[Path], source: str) -> dict[str, Any]:
        """All that are new and can be used. Of two with one name, the one nearer the top."""
        taken = self._taken_names()
        new: dict[str, Path] = {}
        skipped, errors = [], []
        for file in files:
            try:
                stage.tree.fill_links(file.parent)
                name = stage.name_for(file, "")
            except CallError as error:
                if error.error_type == "too_large":
                    raise
                errors.append(str(error).removeprefix("Nothing was installed: "))
                continue
            if name in taken:
                skipped.append(name)
            elif (first := new.setdefault(name, file)) != file:
                used, other = (stage.tree.name_of(item.parent) for item in (first, file))
                errors.append(f"{other} has the name of {used}, which was installed instead.")
        if errors and not new:
            summary = f"Nothing was installed. {errors[0]}"
            return CallError("invalid_arguments", summary, installed=[], skipped=skipped, errors=errors).result
        self._refuse_cells(self._folder / name for name in new)
        warnings = {name: found for name, file in new.items() if (found := read_skill(name, file)[0].warnings)}
        for name, file in new.items():
            stage.publish(file, self._folder / name)
        self._record(list(new), source)
        result = {"success": True, "installed": list(new), "skipped": skipped, "errors": errors}
        notes = ["Those in `skipped` were there already, and `update` replaces one."] * bool(skipped)
        notes += [f"{len(errors)} weren't installed, and `errors` says why."] * bool(errors)
        result |= {"note": " ".join(notes)} if notes else {}
        return result | ({"warnings": warnings} if warnings else {}) | _left_out(stage, list(new.values()))

    def _refuse_cells(self, places: Iterable[Path]) -> None:
        """A cell may be a link to a skill's script, and only `file` asks for the approval that its code may need."""
        if touches_cells(self.current_call().host, [place.parent.resolve() / place.name for place in places]):
            raise CallError("denied", "A cell in components/ links to this skill's files. Change them with `file`.")

    def _taken_names(self) -> set[str]:
        """A folder without a SKILL.md is somebody's work too."""
        others = os.listdir(self._folder) if self._folder.is_dir() else []
        vetted = (name for name, entry in self._catalog.scan().entries.items() if not entry.folder.is_unvetted)
        return {name.lower() for name in (*vetted, *others)}

    def _record(self, names: list[str], source: str | None = None) -> None:
        """Note an install from `source`, or without one an update."""
        index, now = Index(self._catalog.own), timestamp(time.time())
        origins = dict(index.origins)
        for name in names:
            old = None if source else origins.get(name)
            origins[name] = Origin(old.source, old.installed_at, now) if old else Origin(source or "local", now, now)
        index.save(origins)


def _checked_name(name: str) -> str:
    if legal := legal_name(name):
        return legal
    rule = "Use up to 64 letters, digits, - and _, beginning with a letter or a digit."
    raise CallError("invalid_arguments", f"{name[:80]!r} can't be a skill's `name`. {rule}")


def _pick(stage: Stage, files: list[Path], name: str) -> Path:
    """The only skill, or the one whose folder's path is `name` or ends with it."""
    paths = {f"/{stage.tree.name_of(file.parent)}": file for file in files}
    ending = f"/{name.strip().lower()}"
    matching = [path for path in paths if path.lower() == ending or len(paths) == 1]
    matching = matching or [path for path in paths if path.lower().endswith(ending)]
    if len(matching) != 1:
        choices = [path[1:] for path in matching or paths]
        found = ", ".join(choices[:50]) + f" and {len(choices) - 50} more" * (len(choices) > 50)
        raise CallError("invalid_arguments", f"`name` must pick one of these {len(choices)} skills: {found}.")
    stage.tree.fill_links(paths[matching[0]].parent)
    return paths[matching[0]]


def _left_out(stage: Stage, files: list[Path]) -> dict[str, list[str]]:
    missing = stage.tree.left_out_of([file.parent for file in files])
    return {"left_out": missing} if missing else {}


def _stem(path: str) -> str:
    return Path(path).name.partition(".")[0]
