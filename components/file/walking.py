"""Goes through a folder's files, and keeps account of all that it leaves out."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import PurePath

from cellhost import CallError

from .places import Place, Places
from .text import UNDECODED, Checkpoint, Result

_GENERATED = {
    *(".git", ".hg", ".svn", ".jj"),
    *("__pycache__", ".venv", ".tox", ".nox", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".ipynb_checkpoints"),
    *("node_modules", ".next", ".nuxt", ".gradle", ".terraform", ".cache"),
}
_REASONS = {
    "name": "generated; give one as `path` to look in it",
    "symlink": "symlinks; give one as `path` to follow it",
    "special": "pipes, sockets or devices",
    "unreadable": "unreadable",
    "private": "the host's own",
    "binary": "binary",
    "document": "PDFs; give one as `path` to search it",
    "encoding": "not in this `encoding`, so matches may be missing",
    "env": "may hold keys; give one as `path` to ask the user",
}
_EXAMPLES = 5
_MAX_PATTERNS = 256


class Glob:
    """`*` stays within a name, `**` spans folders, and `{a,b}` is either. Without a slash it is for names alone."""

    def __init__(self, pattern: str) -> None:
        self._is_any = pattern in ("", "*")
        self.spans_folders = "/" in pattern.removeprefix("./").rstrip("/") or "**" in pattern
        self._choices = [
            PurePath(choice).parts if "/" in choice.rstrip("/") else ("**", choice.rstrip("/"))
            for choice in _expanded(pattern)
        ]

    def matches(self, parts: tuple[str, ...]) -> bool:
        return self._is_any or any(_matches(choice, parts) for choice in self._choices)

    def names(self, name: str) -> bool:
        """Whether the pattern spells this name out, and so asks for it."""
        return any(name in choice for choice in self._choices)


class Walk:
    def __init__(self, places: Places, checkpoint: Checkpoint, pattern: str, ext: str = "") -> None:
        self.glob = Glob(pattern)
        self._suffixes = tuple(f".{word.lstrip('*.').lower()}" for word in re.findall(r"[^\s,|{}]+", ext))
        self._places = places
        self._checkpoint = checkpoint
        self._counts = Counter[str]()
        self._examples: dict[str, dict[str, str]] = defaultdict(dict)
        self._seen = self._matched = 0
        self._has_undecodable_name = False

    def files(self, folder: Place) -> Iterator[Place]:
        def is_generated(name: str) -> bool:
            self._checkpoint()
            return name in _GENERATED and not self.glob.names(name)

        def on_skip(path: PurePath, reason: str) -> None:
            self.skip(Place(folder.root, path), reason)

        for path in map(PurePath, folder.root.walk(folder.path, skip=is_generated, on_skip=on_skip)):
            if self.admits(path.parts[len(folder.path.parts) :]):
                place = Place(folder.root, path)
                if self._places.is_private(place.absolute):
                    self.skip(place, "private")
                else:
                    yield place

    def admits(self, parts: tuple[str, ...]) -> bool:
        is_match = self.glob.matches(parts) and parts[-1].lower().endswith(self._suffixes or "")
        self._seen += 1
        self._matched += is_match
        self._has_undecodable_name |= is_match and bool(UNDECODED.search("".join(parts)))
        return is_match

    def skip(self, place: Place, reason: str) -> None:
        self._counts[reason] += 1
        # One of each generated name, lest many __pycache__ hide a node_modules.
        examples, key = self._examples[reason], place.path.name if reason == "name" else str(place.path)
        if key not in examples and (reason == "name" or len(examples) < _EXAMPLES):
            examples[key] = self._places.shown(place)

    def account(self) -> Result:
        """What a result must add, so that it never passes for more complete than it is."""
        skipped = [
            {"why": _REASONS[reason], "count": count, "paths": list(self._examples[reason].values())}
            for reason, count in self._counts.items()
        ]
        result: Result = {"skipped": skipped} if skipped else {}
        if self._seen and not self._matched:
            result["note"] = f"None of the {self._seen} names under `path` fits `pattern` and `ext`."
        if self._has_undecodable_name:
            result["note"] = "Some names aren't UTF-8, and show a ? in place of a byte. Only `shell` can reach those."
        return result


def _expanded(pattern: str) -> list[str]:
    choices, done = [pattern], []
    while choices:
        if found := re.search(r"\{([^{}]*,[^{}]*)\}", choice := choices.pop()):
            choices += [choice[: found.start()] + word + choice[found.end() :] for word in found[1].split(",")]
        else:
            done.append(choice)
        if len(choices) + len(done) > _MAX_PATTERNS:
            raise CallError("too_large", f"`pattern` can stand for up to {_MAX_PATTERNS} globs. Give a simpler one.")
    return done


def _matches(pattern: tuple[str, ...], parts: tuple[str, ...]) -> bool:
    reached = {0}
    for step in pattern:
        if step == "**":
            reached = set(range(min(reached), len(parts) + 1))
        elif not (reached := {at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], step)}):
            return False
    return len(parts) in reached
