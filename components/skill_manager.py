"""Shows the model which skills there are, and gives it one's instructions when it asks."""

from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from cellhost import BaseCell
from cellhost.toolkit.skills import Shelf, Skill, Skipped, read_skill

_MAX_FILES = 200


class SkillManager(BaseCell):
    """Finds skills: written instructions for particular jobs. Read a skill with get_info before you do its job."""

    cell_name = "skill_manager"

    def _cmd_list(self, show_details: bool = False) -> dict[str, Any]:
        """List the skills, each with its name and description.

        Args:
            show_details: Also say where each came from, and when.
        """
        everything = self._shelf.scan().values()
        usable = [item for item in everything if isinstance(item, Skill)]
        skills = [_summary(skill) for skill in usable]
        if show_details:
            origins = self._shelf.origins_of(usable)
            skills = [summary | asdict(origins[summary["name"]]) for summary in skills]
        return {
            "success": True,
            "skills": skills,
            "total": len(skills),
            "skipped": [item._asdict() for item in everything if isinstance(item, Skipped)],
            "hint": "get_info gives a skill's instructions.",
        }

    def _cmd_get_info(self, name: str) -> dict[str, Any]:
        """Read a skill's instructions.

        Args:
            name: The skill's name.
        """
        from cellhost.toolkit.paths import Root

        found = self._shelf.find(name)
        skill, body = read_skill(found.name, found.file)
        file = Path(skill.file)
        others = Root(file.parent).walk(skip=lambda entry: entry.startswith("."))
        return {
            "success": True,
            **_summary(skill),
            **asdict(self._shelf.origins_of([skill])[skill.name]),
            "body": body,
            "skill_dir": str(file.parent),
            "files": list(islice((path for path in others if path != file.name), _MAX_FILES)),
            "hint": "Follow the body. Its paths start at skill_dir; read those files only when you need them.",
        }

    def _cmd_search(self, query: str) -> dict[str, Any]:
        """Find skills by words in their name, description or category, best first.

        Args:
            query: The words to look for.
        """
        words = set(query.casefold().split())
        scored = [(_score(item, words), item) for item in self._shelf.scan().values() if isinstance(item, Skill)]
        scored.sort(key=lambda pair: -pair[0])
        results = [_summary(skill) | {"score": score} for score, skill in scored if score or not words]
        return {"success": True, "results": results, "total": len(results), "query": query}

    @cached_property
    def _shelf(self) -> Shelf:
        return Shelf(self.current_call().host.settings)


def _summary(skill: Skill) -> dict[str, Any]:
    return {
        "name": skill.name,
        "description": skill.description,
        "skill_md_path": skill.file,
        "frontmatter": skill.frontmatter,
    } | ({"warnings": skill.warnings} if skill.warnings else {})


def _score(skill: Skill, words: set[str]) -> int:
    weighted = ((skill.name, 10), (skill.description, 5), (str(skill.frontmatter.get("category", "")), 2))
    return sum(weight * sum(map(text.casefold().__contains__, words)) for text, weight in weighted)
