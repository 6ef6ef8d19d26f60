"""The paths that every cell may read: the system and Python's environment, but nothing of the home."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from cellhost.settings.places import PROTECTED_NAMES
from cellhost.system.environment import PACKAGE_DIR
from cellhost.system.files import contains, current_folder

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store")
_PROJECTS = ("/usr/src", "/usr/local/src", "/usr/app")
"""Where containers keep an application, which is no part of the system."""
_LOCAL_SETTINGS = ("/usr/etc", "/usr/local/etc")
_INDEX_SETTINGS = ("pip.conf", ".condarc", "condarc", "condarc.d", ".mambarc", "etc/npmrc")
"""Where an environment keeps the passwords of package indexes."""
_MACHINE_FACTS = (
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/sys/devices/system/cpu",
)
_HOME_ONLY = (*PROTECTED_NAMES, "components", "workspace")
_IMPORTABLE = (".py", ".pyc", ".so", ".pth", ".dist-info", ".egg-info", ".libs")


def python_prefixes() -> set[str]:
    return {os.path.realpath(path) for path in (sys.prefix, sys.base_prefix, sys.exec_prefix, sys.base_exec_prefix)}


def system_paths(home: str, import_roots: Iterable[str]) -> tuple[str, ...]:
    """Of the home itself, only what Python imports from."""
    prefixes = python_prefixes()
    private = _private(home)
    hidden = [home, *private, *_application(home)]
    hidden += filter(os.path.exists, (os.path.join(prefix, name) for prefix in prefixes for name in _INDEX_SETTINGS))
    public = world_readable("/etc")
    for folder in _LOCAL_SETTINGS:
        if (pieces := world_readable(folder)) != [folder]:
            hidden.append(folder)
            public += pieces
    roots = [*_SYSTEM, *_MACHINE_FACTS, *prefixes, PACKAGE_DIR]
    shut = private if contains(home, "/etc") else [home, *private]
    roots += (path for path in public if not any(contains(folder, path) for folder in shut))
    for root in map(os.path.realpath, import_roots):
        if not any(contains(prefix, root) for prefix in prefixes):
            roots += _importable(root, home)
    return tuple(dict.fromkeys(path for root in roots for path in _without(root, hidden)))


def around(root: str, home: str, protected: Iterable[str]) -> Iterator[str]:
    """All of `root` but what is protected and, if it holds the home, the home's cells and dot files."""
    return _without(root, [*protected, *(_private(home) if contains(os.path.realpath(root), home) else ())])


def _application(home: str) -> list[str]:
    """What belongs to the program around the home: its place under /usr, and dot files such as its own `.env`."""
    places = [place for place in _PROJECTS if contains(place, home) or contains(place, current_folder())]
    return places + [path for folder in PurePath(home).parents for path in _dotted(str(folder))]


def _dotted(folder: str) -> list[str]:
    return [entry.path for entry in _entries(folder) if entry.name.startswith(".")]


def _private(home: str) -> list[str]:
    named = (os.path.join(home, name) for name in _HOME_ONLY)
    return [*_dotted(home), *map(os.path.realpath, named)]


def _without(root: str, hidden: list[str]) -> Iterator[str]:
    """The pieces of `root` around what is hidden beneath it. Landlock can allow a path, but never deny one."""
    real = os.path.realpath(root)
    if not (beneath := [path for path in hidden if path != real and contains(real, path)]):
        yield root
        return
    for entry in _entries(real):
        if not entry.is_symlink() and entry.path not in beneath:
            yield from _without(entry.path, beneath)


def world_readable(folder: str) -> list[str]:
    """The fewest paths that cover what anyone may read under `folder`. Root could otherwise read it all."""
    allowed, whole = [], True
    for entry in _entries(folder):
        with contextlib.suppress(OSError):
            if entry.is_symlink():
                if folder == "/etc" and entry.name == "resolv.conf":  # Often a link into /run.
                    allowed += [entry.path, os.path.realpath(entry.path)]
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
    if root != home and not any(entry.name.startswith(".") or entry.name == "pyproject.toml" for entry in entries):
        return [root]
    return [
        entry.path
        for entry in entries
        if not entry.is_symlink()
        and (entry.name.endswith(_IMPORTABLE) or (entry.name.isidentifier() and entry.is_dir()))
        and not (root == home and entry.name in _HOME_ONLY)
        and entry.path != home
    ]


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []
