"""Finds the paths that a program or a native library was refused, in the messages that it wrote.

This is guesswork on text that anybody may have written, so it only ever shapes a question to a person.
"""

import os
import re
import stat
from collections.abc import Callable, Iterator

from cellhost.records.policies import Grant

_REFUSED = re.compile(
    r"\(?(?:permission denied|read-only file system|AccessDeniedException|(?P<missing>no such file or directory))\)?"
    r"(?: \(os error \d+\))?",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"""(?<!\w)['"`\u2018]([^'"`\u2019]+)['"`\u2019]""")
_PATH_IN_WORDS = re.compile(r"(?:^| )([^ ]*/.*)")
_WRITING = re.compile(r"\b(?:creat(?:e|ing)|touch|writ(?:e|ing)|mkdir|output file)\b", re.IGNORECASE)
_REMOVING = re.compile(r"\b(?:remove|unlink|rmdir|delete)\b", re.IGNORECASE)
_RUNNING = re.compile(r"bad interpreter|\bexec", re.IGNORECASE)
_LINES_OF_CAUSES = 4
"""Rust's programs name the path some lines above the reason."""
_MAX_LINE = 1000
_MAX_REFUSALS = 20

covered_folders: dict[str, int] = {}
"""The host's folders, such as /tmp, that this worker has its own in place of. Each has a descriptor of the host's."""


def wanted_in(text: str, folder: str, can_read: Callable[[str], bool], command: str = "") -> Iterator[Grant]:
    """A grant for each refusal, the last first. Relative paths start at `folder`.

    Reading is asked for first, unless the message or the shell's `command` shows that more was tried.
    """
    lines = [line[:_MAX_LINE] for line in text.splitlines()]
    refusals = [(number, found) for number, line in enumerate(lines) if (found := _REFUSED.search(line))]
    for number, found in refusals[::-1][:_MAX_REFUSALS]:
        above = lines[max(0, number - _LINES_OF_CAUSES) : number] if "os error" in found[0] else []
        for line in (lines[number], *above[::-1]):
            if named := _path_in(_REFUSED.sub(": ", line), folder):
                path, words = os.path.realpath(os.path.join(folder, named)), _action(line, named, command)
                if grant := _grant(path, words, bool(found["missing"]), can_read):
                    yield grant
                break


def folder_of(path: str) -> str:
    """The nearest folder above that exists, since only such a one can be granted."""
    folder = os.path.dirname(path)
    return folder if os.path.isdir(folder) or is_covered(folder) else folder_of(folder)


def exists(path: str) -> bool:
    return os.path.exists(path) or is_covered(path)


def is_covered(path: str) -> bool:
    """Whether the host has this file, and the worker can't see it."""
    return not os.path.lexists(path) and any(
        path.startswith(f"{folder}/") and os.access(path.removeprefix(f"{folder}/"), os.F_OK, dir_fd=fd)
        for folder, fd in covered_folders.items()
    )


def _action(line: str, named: str, command: str) -> str:
    """The words that say what was tried. A shell gives none, but its command shows it."""
    if re.search(rf""">\s*(?:["'][^"']*["']?)?\S*{re.escape(os.path.basename(named))}(?![\w.])""", command):
        return "write"
    return "exec" if re.search(rf"(?:^|[;&|(\n])\s*{re.escape(named)}", command) else line.replace(named, "")


def _grant(path: str, words: str, seemed_missing: bool, can_read: Callable[[str], bool]) -> Grant | None:
    """A sandbox may hide a path, so one that seemed missing counts if it is there."""
    is_there, was_writing = exists(path), bool(_WRITING.search(words))
    if os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode):
        return None  # The sandbox itself reports connections.
    if seemed_missing:
        sought = os.path.dirname(path) if was_writing and not is_there else path
        if not exists(sought) or can_read(sought):
            return None
    if not (is_there or was_writing or (folder_of(path) == os.path.dirname(path) != os.sep)):
        return None  # It is more likely a path on some server.
    if not is_there or _REMOVING.search(words):
        return Grant(write=(folder_of(path),))
    if not was_writing and not can_read(path):
        return Grant(read=(path,))
    return None if _RUNNING.search(words) else Grant(write=(path,))


def _path_in(line: str, folder: str) -> str | None:
    """The last one, since a line begins with the name of the program that wrote it."""
    fields = (field.strip(" ,.") and field.strip(" ,") for field in line.split(": "))
    for field in reversed(_QUOTED.findall(line) or list(fields)):
        if not field.isprintable() or field.startswith("..."):  # Some libraries cut a long path.
            continue
        if field and (os.path.lexists(whole := os.path.join(folder, field)) or is_covered(whole)):
            return str(field)
        if path := _PATH_IN_WORDS.search(field):
            return path[1]
    return None
