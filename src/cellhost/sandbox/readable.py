"""The paths that every cell may read: the system and Python's environment, but nothing of the home."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator

from cellhost.environment import PACKAGE_DIR
from cellhost.files import contains
from cellhost.settings.model import FILE_NAME

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store")
_MACHINE_FACTS = (
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/sys/devices/system/cpu",
)
_HOME_ONLY = (FILE_NAME, "components", "workspace")
_IMPORTABLE = (".py", ".pyc", ".so", ".pth", ".dist-info", ".egg-info", ".libs")


def python_prefixes() -> set[str]:
    return {os.path.realpath(path) for path in (sys.prefix, sys.base_prefix, sys.exec_prefix, sys.base_exec_prefix)}


def system_paths(home: str, import_roots: Iterable[str]) -> tuple[str, ...]:
    roots = [*_SYSTEM, *_MACHINE_FACTS, *python_prefixes(), PACKAGE_DIR, *world_readable("/etc")]
    for root in map(os.path.realpath, import_roots):
        if not any(contains(prefix, root) for prefix in python_prefixes()):
            roots += _importable(root, home)
    return tuple(dict.fromkeys(path for root in roots for path in around(root, home)))


def around(root: str, home: str) -> Iterator[str]:
    """`root`, or if it holds the home, its pieces that don't. Landlock can allow a path but never deny one."""
    if not contains(root, home):
        yield root
        return
    for entry in _entries(root):
        private = root == home and (entry.name.startswith(".") or entry.name in _HOME_ONLY)
        if not private and not entry.is_symlink():
            yield from around(entry.path, home) if root != home else [entry.path]


def world_readable(folder: str) -> list[str]:
    """The fewest paths that cover what anyone may read under `folder`. Root could otherwise read it all."""
    allowed, whole = [], True
    for entry in _entries(folder):
        with contextlib.suppress(OSError):
            if entry.is_symlink():
                if folder == "/etc" and entry.name == "resolv.conf":  # Often a link into /run.
                    allowed.append(os.path.realpath(entry.path))
                continue
            mode = entry.stat().st_mode
            if not mode & stat.S_IROTH or (stat.S_ISDIR(mode) and not mode & stat.S_IXOTH):
                whole = False
            else:
                inside = world_readable(entry.path) if stat.S_ISDIR(mode) else [entry.path]
                whole = whole and inside == [entry.path]
                allowed += inside
    return [folder, *(path for path in allowed if not contains(folder, path))] if whole else allowed


def _importable(root: str, home: str) -> list[str]:
    """A folder on the path may be a whole project. Then its code is readable, and its secrets aren't."""
    entries = _entries(root)
    if not any(entry.name.startswith(".") or entry.name == "pyproject.toml" for entry in entries):
        return [root]
    return [
        entry.path
        for entry in entries
        if not entry.is_symlink()
        and (entry.name.endswith(_IMPORTABLE) or (entry.name.isidentifier() and entry.is_dir()))
        and not (root == home and entry.name in _HOME_ONLY)
    ]


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
