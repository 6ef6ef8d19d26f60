"""One skill, as its SKILL.md describes it."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple
from unicodedata import normalize

from cellhost import CallError, CellhostError
from cellhost.toolkit.paths import Root

FILE_NAME = "SKILL.md"

_MAX_BYTES = 1_000_000
_MAX_DESCRIPTION = 1024
_NAME = re.compile(r"[^\W_][\w-]{0,63}")
_MENTION = re.compile(r"(?<![^\s\"'`(，。：])[/$]([\w-]++(?:\.[\w-]++)*+)(?!/)")
_USER_ONLY = "disable-model-invocation"
_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0", "")
_OTHER_CLIENTS_FIELDS = ("agent", "allowed-tools", "context", "disallowed-tools", "effort", "hooks", "model", "paths")


class Skill(NamedTuple):
    name: str
    """The name of its folder."""
    description: str
    file: str
    """The path of its SKILL.md."""
    frontmatter: dict[str, Any]
    warnings: list[str]
    """Where it departs from the specification, or asks for something that cellhost doesn't do."""
    is_user_only: bool
    """Whether a model may use it only when a person has asked for it by name."""


class Skipped(NamedTuple):
    """Something among the skills that isn't offered."""

    name: str
    file: str
    reason: str


def read_skill(name: str, file: str | Path, within: str | None = None) -> tuple[Skill, str]:
    """A skill and its instructions. The error says why it can't be used. No link leads out of `within`."""
    from .front_matter import split_front_matter

    try:
        root = Root(within or os.path.dirname(os.path.realpath(file)))
        fields, body, warnings = split_front_matter(read_text(root, file))
        description = fields.get("description")
        if not (isinstance(description, str) and (description := description.strip())):
            raise CellhostError("it has no description. Add `description: what it does, and when to use it` as text")
    except CellhostError as error:
        reason = str(error).removesuffix(".")
        raise CallError("invalid_arguments", f"The SKILL.md of {name} can't be used: {reason}.") from None
    warnings += _departures(name, description, fields)
    return Skill(name, description, str(file), fields, warnings, _user_only_flag(fields) not in _NO), body


def read_text(root: Root, file: str | PurePath) -> str:
    with root.open(file) as opened:
        content = opened.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise CallError("too_large", f"{Path(file).name} is over the limit of {_MAX_BYTES:,} bytes. Split it.")
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise CallError("invalid_arguments", f"{Path(file).name} isn't UTF-8 text. Save text as UTF-8.") from None


def skill_file_among(names: Iterable[str]) -> str | None:
    """SKILL.md, in whatever case it was saved."""
    return min((name for name in names if name.lower() == FILE_NAME.lower()), default=None)


def legal_name(name: object) -> str | None:
    """The name as a new skill's folder would have it, or None if no folder may."""
    return folded(name) if isinstance(name, str) and _NAME.fullmatch(folded(name)) else None


def names_asked_for(user_text: str) -> set[str]:
    """The folded names that a person wrote as /name or $name."""
    return set(map(folded, _MENTION.findall(user_text)))


def folded(name: str) -> str:
    return normalize("NFC", name).strip().lower()


def _user_only_flag(fields: dict[str, Any]) -> str:
    values = (value for key, value in fields.items() if folded(key).replace("_", "-") == _USER_ONLY)
    return folded(str(next(values, "")))


def _departures(name: str, description: str, fields: dict[str, Any]) -> Iterator[str]:
    if fields.get("name") != name:
        yield f"Its front matter should say `name: {name}`, as its folder does."
    if len(description) > _MAX_DESCRIPTION:
        yield f"Its description has {len(description):,} characters; keep it to {_MAX_DESCRIPTION:,}."
    if _user_only_flag(fields) not in _YES + _NO:
        yield f"`{_USER_ONLY}` should be true or false, and is taken as true."
    if unused := [f"`{key}`" for key in _OTHER_CLIENTS_FIELDS if key in fields]:
        yield f"cellhost doesn't act on {', '.join(unused)}."
