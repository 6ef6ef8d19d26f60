"""Finds the files that decide which programs git runs in a repository. It never runs git."""

import hashlib
import os
import re
import stat
from collections.abc import Collection, Generator, Iterator
from contextlib import suppress
from typing import Literal

from .git_config import settings_in

Role = Literal["config", "pointer", "link", "todo", "program", "hooks"]
"""A `pointer` is a file that names a git folder, a `todo` is a rebase's plan, and `hooks` is a folder."""

MARKERS = frozenset({"head", "commondir", "objects", "refs"})
"""The names, in lower case, by which git knows a folder of its own."""
MAX_BYTES = 4 << 20

_MAX_INDEX_BYTES = 64 << 20
_MAX_LINKS = 40
_HOOK = re.compile(
    r"(?:(?:pre|post|prepare|applypatch|commit|push|proc|reference|sendemail|fsmonitor|p4)-[\w-]+|update)(?:[./].*)?",
    re.IGNORECASE | re.DOTALL,
)
_INCLUDE = re.compile(r"include\.path|includeif\..+\.path")


def is_git_dir(names: Collection[str]) -> bool:
    """Whether git takes a folder with these lower-case names for a repository, whatever the folder is called."""
    return "head" in names and ("commondir" in names or ("objects" in names and "refs" in names))


def is_hook(folder: str, path: str) -> bool:
    """Whether a path in a folder of hooks is a hook or a helper of one. Other folders may hold other scripts too."""
    relative = path.removeprefix(f"{folder}/")
    if os.path.basename(path).startswith(".") or path.endswith(".sample"):
        return False
    return folder.endswith(("/.git/hooks", "/.husky/_")) or bool(_HOOK.fullmatch(relative))


def control_paths(repository: str) -> Iterator[tuple[str, Role]]:
    """The real paths, existing or not, that git would obey. `repository` is a `.git` or any other git folder.

    Each is given before it is read, so a caller who puts one right is never led on by what it held.
    """
    top = os.path.dirname(repository) if os.path.basename(repository).lower() == ".git" else repository
    git_dir = yield from _pointed_at((yield from _resolved(repository)))
    common = yield from _resolved(os.path.join(git_dir, "commondir"))
    yield common, "pointer"
    common = (yield from _pointed_at(common)) if os.path.isfile(common) else git_dir
    yield from _file(os.path.join(git_dir, "rebase-merge", "git-rebase-todo"), "todo")
    yield from _hooks(os.path.join(common, "hooks"))
    configs = [os.path.join(common, "config"), os.path.join(git_dir, "config.worktree"), *_users_configs()]
    seen = set()
    for config in configs:
        if (real := (yield from _file(config, "config"))) in seen:
            continue
        seen.add(real)
        for setting in settings_in(content_of(real) or b""):
            value = os.path.expanduser(os.fsdecode(setting.value.encode("latin-1")).partition("\0")[0])
            if _INCLUDE.fullmatch(setting.name):
                configs.append(os.path.join(os.path.dirname(config), value))
            elif setting.name == "core.hookspath":
                yield from _hooks(os.path.join(top, value))
            elif setting.name == "core.worktree":
                yield from _resolved(os.path.join(git_dir, value))
            elif not setting.is_harmless and "/" in (program := value.lstrip("!").partition(" ")[0]):
                yield from _program(os.path.join(top, program))


def target_of(pointer: str, content: bytes) -> str:
    named = os.fsdecode(content.removeprefix(b"gitdir: ").rstrip(b"\r\n").partition(b"\0")[0])
    return os.path.join(os.path.dirname(pointer), named)


def is_in_index(repository: str, content: bytes) -> bool:
    """Whether a file with this content is tracked. Every version of the index spells out each blob's hash."""
    git_dir = target_of(repository, pointer) if (pointer := content_of(repository)) else repository
    index, blob = content_of(os.path.join(git_dir, "index"), _MAX_INDEX_BYTES), b"blob %d\0%s" % (len(content), content)
    return any(hashlib.new(name, blob, usedforsecurity=False).digest() in (index or b"") for name in ("sha1", "sha256"))


def content_of(path: str, max_bytes: int = MAX_BYTES) -> bytes | None:
    """None unless it is a regular file of modest size that we may read."""
    with suppress(OSError):
        if stat.S_ISREG((status := os.lstat(path)).st_mode) and status.st_size <= max_bytes:
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                return file.read(status.st_size)
    return None


def _hooks(path: str) -> Iterator[tuple[str, Role]]:
    folder = yield from _file(path, "hooks")
    pending = [folder]
    for parent in pending:
        for hook in (os.path.join(parent, name) for name in _names_in(parent)):
            if not is_hook(folder, hook):
                continue
            if os.path.isdir(hook) and not os.path.islink(hook):
                pending.append(hook)
            else:
                yield from _file(hook, "program")
    if folder.endswith("/.husky/_"):  # Husky's hooks each run their namesake in the folder above.
        yield from _hooks(os.path.dirname(folder))


def _names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _program(path: str) -> Iterator[tuple[str, Role]]:
    if not os.path.isdir(path):
        yield from _file(path, "program")


def _pointed_at(path: str) -> Generator[tuple[str, Role], None, str]:
    if not os.path.isfile(path):
        return path
    yield path, "pointer"
    return (yield from _resolved(target_of(path, content_of(path) or b"")))


def _file(path: str, role: Role) -> Generator[tuple[str, Role], None, str]:
    real = yield from _resolved(path)
    yield real, role
    return real


def _resolved(path: str) -> Generator[tuple[str, Role], None, str]:
    """`os.path.realpath`, which gives each link on the way before it follows it."""
    real, parts, links = "/", path.split("/")[::-1], 0
    while parts:
        step = os.path.normpath(os.path.join(real, parts.pop()))
        if links < _MAX_LINKS and os.path.islink(step):
            yield step, "link"
            with suppress(OSError):
                target, links = os.readlink(step), links + 1
                parts += target.split("/")[::-1]
                step = "/" if target.startswith("/") else real
        real = step
    return real


def _users_configs() -> list[str]:
    """They may name hooks or includes in the workspace."""
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return [path for path in (os.path.expanduser("~/.gitconfig"), f"{folder}/git/config") if os.path.isfile(path)]
