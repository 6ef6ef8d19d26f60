"""The workspace's .env files, which the sandbox is asked to hide from a command."""

import os
import re
import shlex
import stat
from pathlib import Path

from cellhost import Settings, printable

from .._workspace.git import content_of, is_in_index
from .survey import Survey

_MAX_NAMED = 5
_IGNORING = """for file in $1; do
    [ -c "$file" ] && echo "$2" > "${list:=${TMPDIR:-/tmp}/.gitignore}" &&
        export GIT_CONFIG_PARAMETERS="'core.excludesFile=$list'"
done; shift 2; exec "$@"
"""
"""If the file `$1` is indeed hidden, has git ignore the names in `$2`."""


def files_to_hide(settings: Settings, workspace: Path, found: Survey) -> tuple[str, ...]:
    """The real paths of the workspace's .env files, but for those that a grant names and those with nothing to hide."""
    grant, inside = settings.sandbox.grants.get("shell"), os.path.realpath(workspace) + os.sep
    named = (*grant.read, *grant.write) if grant else ()
    # No link is followed for a grant, since a command could make it lead to another such file.
    granted = {os.path.normpath(settings.home.resolve() / os.path.expanduser(path)) for path in named}
    paths = sorted(set(map(os.path.realpath, found.env_files)) - granted)
    return tuple(path for path in paths if path.startswith(inside) and _is_private(path, found.repositories))


def with_git_ignoring(paths: tuple[str, ...], command: list[str]) -> list[str]:
    """Without this, `git add .` would fail on a hidden file that the repository doesn't ignore."""
    if not paths:
        return command
    patterns = [re.sub(r"[^\w./-]+", "*", path, flags=re.ASCII) for path in paths]
    return ["/bin/sh", "-c", _IGNORING, "sh", patterns[0], "\n".join(set(map(os.path.basename, patterns))), *command]


def note_on_hidden(paths: tuple[str, ...]) -> str:
    listed = ", ".join(paths[:_MAX_NAMED]) + (f" and {len(paths) - _MAX_NAMED} more" if paths[_MAX_NAMED:] else "")
    return printable(
        f"Where the system allows it, commands can't open, move or delete {listed}. If this one needs to, "
        f"use `file`, or ask the user to run: cellhost grant shell --read {shlex.quote(paths[0])}"
    )


def _is_private(path: str, repositories: list[str]) -> bool:
    """A command can get from git what git holds, so to hide such a file would only make git see a change."""
    try:
        if not stat.S_ISREG(os.lstat(path).st_mode):
            return False
    except OSError as error:
        return isinstance(error, PermissionError)  # It lies in a closed folder, which a command could open.
    if (content := content_of(path)) is None:
        return True
    around = (repository for repository in repositories if path.startswith(os.path.dirname(repository) + os.sep))
    return bool(content) and not any(is_in_index(repository, content) for repository in around)
