"""What git needs from outside the workspace: the user's name, and a linked worktree's repository."""

import os
import re
import subprocess
from contextlib import suppress
from typing import NamedTuple

from cellhost.system.files import digest
from cellhost.system.private_files import open_private, write_private

_WRITTEN = ("objects", "refs", "logs", "reftable", "lfs", "rr-cache")
"""The parts of a repository that a commit changes. Its hooks and settings aren't among them."""
_READ = ("HEAD", "config", "config.worktree", "packed-refs", "shallow", "info", "hooks", "worktrees")
"""The others that git needs. The folder isn't given whole, as a bare repository often holds its checkouts."""
_SECONDS = 5


class Repository(NamedTuple):
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    """The worktree's own git folder comes first."""


def linked_repository(workspace: str) -> Repository:
    """Anybody may have written the workspace's `.git` file, so it counts only if the repository names it in return."""
    pointer = os.path.join(workspace, ".git")
    own = _named_in(pointer)
    worktrees = os.path.dirname(own)
    common = os.path.dirname(worktrees)
    if os.path.basename(worktrees) != "worktrees" or _named_in(os.path.join(own, "gitdir")) != pointer:
        return Repository()
    if not (os.path.isdir(os.path.join(common, "objects")) and os.path.isfile(os.path.join(common, "HEAD"))):
        return Repository()
    with suppress(OSError):  # A bare clone has none until its first commit, which couldn't make it.
        os.mkdir(os.path.join(common, "logs"))
    parts = (os.path.join(common, name) for name in _WRITTEN)
    written = [path for path in parts if os.path.isdir(path) and not os.path.islink(path)]
    read = (os.path.join(common, name) for name in _READ)
    return Repository(tuple(path for path in read if not os.path.islink(path)), (own, *written))


def identity_file(folder: str, workspace: str, search_path: str) -> str | None:
    """Write a git config with the user's name and email alone, to stand in for the system's. None if there are none.

    As the lowest layer, it yields to a repository's own identity, as the user's config does.
    """
    command = ["git", "config", "--global", "--includes", "--null", "--get-regexp", r"^user\.(name|email)$"]
    try:
        found = subprocess.run(
            command,
            cwd=workspace if os.path.isdir(workspace) else os.sep,  # An `includeIf` may go by the repository.
            env=os.environ | {"PATH": search_path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
        ).stdout
        if not (settings := re.findall(rb"user\.(name|email)\n([^\0\n]*)\0", found)):
            return None
        lines = (b'%s = "%s"\n' % (key, re.sub(rb'["\\]', rb"\\\g<0>", value)) for key, value in settings)
        content = b"[include]\npath = /etc/gitconfig\n[user]\n" + b"".join(lines)
        # A sound one isn't replaced, since a running worker's right is to the file and not to its name.
        if _start_of(path := os.path.join(folder, f"gitconfig-{digest(content)}"), len(content) + 1) != content:
            write_private(path, content, durable=False)
    except (OSError, subprocess.TimeoutExpired):  # There is no git, or the home is read-only.
        return None
    return path


def _named_in(file: str) -> str:
    """The real path that one of git's one-line files names. Empty if there is none."""
    named = os.fsdecode(_start_of(file, 4096).removeprefix(b"gitdir: ").rstrip(b"\r\n").partition(b"\0")[0])
    return os.path.realpath(os.path.join(os.path.dirname(file), named)) if named else ""


def _start_of(file: str, size: int) -> bytes:
    try:
        with open_private(file) as opened:
            return opened.read(size)
    except OSError:
        return b""
