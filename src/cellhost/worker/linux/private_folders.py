"""Gives a worker a /tmp and a /dev/shm of its own, in which what it was given of the host's stays in its place.

Landlock opens all that lies beneath a folder, mounts included, so there it is the mounts that are read-only.
"""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from cellhost.worker.linux import mounts
from cellhost.worker.linux.landlock import Rule

PLACES = {os.path.realpath(place): name for place, name in (("/tmp", ".tmp"), ("/dev/shm", ".shm"))}
"""Each with the name in the worker's temp folder that stands behind it."""
_PREFIXES = tuple(f"{place}/" for place in PLACES)
_UNLISTABLE = 0o311


def affected(rules: Iterable[Rule]) -> list[str]:
    """The paths of the rules that a `PrivateFolder` must be told of."""
    return [rule.path for rule in rules if any(_overlap(path) for path in (rule.path, real_path(rule)))]


def links_on(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Every link on the way to these paths, with its target."""
    for path in filter(os.path.exists, paths):
        for step in (PurePath(path), *PurePath(path).parents):
            if os.path.islink(step):
                folder, target = os.path.realpath(step.parent), os.readlink(step)
                yield os.path.join(folder, step.name), target
                yield from links_on([os.path.join(folder, target)])


class PrivateFolder:
    """It is laid out inside the temp folder, as far as can be ahead of time, and then moved over its place."""

    def __init__(self, place: str, folder: str) -> None:
        self.place = place
        self._folder = folder
        self._shown: dict[str, bool] = {}
        """Whether each is writable."""
        self._way: set[str] = set()
        self._tops: list[int] = []
        self._is_granted_whole = False
        mounts.mount(folder, folder, mounts.BIND)

    def show(self, path: str, fd: int, writable: bool) -> None:
        """`path` is the real path of `fd`. A folder must come before what it holds."""
        self._is_granted_whole |= _holds(path, self.place)
        if not path.startswith(f"{self.place}/"):
            return
        around = [self._shown[folder] for folder in (path, *_above(path)) if folder in self._shown]
        if around and any(around) >= writable:
            return
        tree = mounts.clone(fd)
        if not writable:
            mounts.make_read_only(tree)
        if not around:
            self._make_way(path)
            with contextlib.suppress(FileExistsError):
                (os.mkdir if stat.S_ISDIR(os.fstat(fd).st_mode) else os.mknod)(self._inside(path))
        mounts.attach(tree, self._inside(path))
        os.close(tree)
        if path in self._way:
            self._shown = {shown: how for shown, how in self._shown.items() if not _holds(path, shown)}
        self._shown[path] = writable

    def link(self, path: str, target: str) -> None:
        if path.startswith(f"{self.place}/") and self._shown.keys().isdisjoint(_above(path)):
            self._make_way(path)
            with contextlib.suppress(FileExistsError):
                os.symlink(target, self._inside(path))

    def discard(self) -> None:
        mounts.detach(self._folder)

    def cover(self) -> int | None:
        """Gives a descriptor of the host's folder. None if that stays, because the worker was given all of it."""
        if self._is_granted_whole:
            self.discard()
            return None
        for top in self._tops:
            mounts.make_read_only(top, recursive=False)
        hosts = os.open(self.place, os.O_PATH)
        mounts.attach(os.open(self._folder, os.O_PATH), self.place)
        return hosts

    def _make_way(self, path: str) -> None:
        """These folders end up read-only, so that a write which was meant for the host's fails, and isn't lost."""
        if (folder := os.path.dirname(path)) == self.place or folder in self._way:
            return
        self._make_way(folder)
        self._way.add(folder)
        inside, is_top = self._inside(folder), os.path.dirname(folder) == self.place
        with contextlib.suppress(FileExistsError):
            os.mkdir(inside, 0o700 if is_top else _UNLISTABLE)
        if is_top:
            mounts.mount("tmpfs", inside, mounts.NO_SET_ID, f"mode={_UNLISTABLE:o}")
            self._tops.append(os.open(inside, os.O_PATH))

    def _inside(self, path: str) -> str:
        return self._folder + path.removeprefix(self.place)


def real_path(rule: Rule) -> str:
    return os.readlink(f"/proc/self/fd/{rule.fd}")


def _above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _holds(folder: str, path: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _overlap(path: str) -> bool:
    return path.startswith(_PREFIXES) or any(_holds(path, place) for place in PLACES)
