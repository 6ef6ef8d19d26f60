"""Gives a worker a /tmp and a /dev/shm of its own, in which what it was given of the host's stays in its place.

Landlock opens all that lies beneath a folder, mounts included, so there it is the mounts that are read-only.
"""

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


def make(temp: str) -> dict[str, str]:
    """The folder for each place that this machine has."""
    folders = {place: f"{temp}/{name}" for place, name in PLACES.items() if os.path.isdir(place)}
    for folder in folders.values():
        os.mkdir(folder, 0o700)
    return folders


def affected(rules: Iterable[Rule]) -> list[str]:
    """The paths of the rules that `cover` must be told of."""
    return [rule.path for rule in rules if any(_overlap(path) for path in (rule.path, _real(rule)))]


def links_on(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Every link on the way to these paths, with its target."""
    for path in filter(os.path.exists, paths):
        for step in (PurePath(path), *PurePath(path).parents):
            if os.path.islink(step):
                folder, target = os.path.realpath(step.parent), os.readlink(step)
                yield os.path.join(folder, step.name), target
                yield from links_on([os.path.join(folder, target)])


def cover(folders: dict[str, str], read: list[Rule], write: list[Rule], links: dict[str, str]) -> dict[str, int]:
    """Gives a descriptor of each of the host's folders that is now covered. One that was granted whole isn't."""
    given = {_real(rule): (rule, writable) for rules, writable in ((read, False), (write, True)) for rule in rules}
    links = links | dict(links_on(rule.path for real, (rule, _) in given.items() if rule.path != real))
    folders = {place: own for place, own in folders.items() if not any(_holds(path, place) for path in given)}
    places = tuple(f"{place}/" for place in folders)
    covered = {place: os.open(place, os.O_PATH) for place in folders}
    # All is cloned first, since the temp folder may itself lie in a place.
    own = {place: mounts.clone(os.open(folder, os.O_PATH)) for place, folder in folders.items()}
    trees: dict[str, int] = {}
    for path in sorted(path for path in given if path.startswith(places)):
        rule, writable = given[path]
        if not any(given[above][1] >= writable for above in _above(path) if above in trees):
            trees[path] = mounts.clone(rule.fd)
            if not writable:
                mounts.make_read_only(trees[path])
    for place, tree in own.items():
        mounts.attach(tree, place)
    _lay_out(trees, {path: target for path, target in links.items() if path.startswith(places)})
    return covered


def _lay_out(trees: dict[str, int], links: dict[str, str]) -> None:
    """The folders on the way are read-only, so that a write which was meant for the host's fails, and isn't lost."""
    made: set[str] = set()
    tops = []
    for path in (*trees, *links):
        way = [folder for folder in _above(path) if folder.startswith(_PREFIXES)]
        if not any(folder in trees for folder in way):
            for folder in reversed(way):
                if folder not in made:
                    made.add(folder)
                    os.mkdir(folder, _UNLISTABLE)
                    if folder == way[-1]:
                        mounts.mount("tmpfs", folder, mounts.NO_SET_ID, f"mode={_UNLISTABLE:o}")
                        tops.append(os.open(folder, os.O_PATH))
            if path in links:
                os.symlink(links[path], path)
            elif stat.S_ISDIR(os.fstat(trees[path]).st_mode):
                os.mkdir(path)
            else:
                os.mknod(path)
        if path in trees:
            mounts.attach(trees[path], path)
    for top in tops:
        mounts.make_read_only(top, recursive=False)


def _real(rule: Rule) -> str:
    return os.readlink(f"/proc/self/fd/{rule.fd}")


def _above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _holds(folder: str, path: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def _overlap(path: str) -> bool:
    return path.startswith(_PREFIXES) or any(_holds(path, place) for place in PLACES)
