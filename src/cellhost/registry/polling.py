"""Finds the changes that no event tells of, by comparing files' signatures."""

import logging
import os
from collections.abc import Callable, Iterable
from functools import cache
from time import monotonic, thread_time

from cellhost.records.sources import WatchedFolder
from cellhost.system.files import contains, signature

_SCAN_CPU_SHARE = 0.0005
_FEW_FILES = 200
_LOCAL_FILE_SYSTEMS = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
_log = logging.getLogger("cellhost")


class Poller:
    """Links, packages and the settings are looked at every time.

    So are the watched folders, unless events can be relied on. Then large ones are scanned only now and then.
    """

    def __init__(self, folders: list[WatchedFolder], other_files: Callable[[], list[str]]) -> None:
        self._folders = folders
        self._other_files = other_files
        self._seen: dict[str, tuple[int, ...]] = {}
        self._unwatched: list[str] = []
        self._next_scan = 0.0
        self.changes(watched=False)

    def note(self, paths: Iterable[str]) -> None:
        """These changes are known already."""
        for path in paths:
            if path in self._seen or os.path.isfile(path):
                self._seen[path] = signature(path)
            if os.path.islink(path):
                self._next_scan = 0

    def changes(self, watched: bool) -> dict[str, bool]:
        """Each path that has changed since it was last seen, and whether it exists."""
        paths = self._other_files()
        started, scanning = thread_time(), not watched or monotonic() >= self._next_scan
        if scanning:
            paths += [*self._scan(), *self._seen]
        now = {path: signature(path) for path in {*paths, *self._unwatched}}
        changed = {path: bool(mark) for path, mark in now.items() if mark != self._seen.get(path, ())}
        self._seen.update(now)
        if scanning:
            self._seen = {path: mark for path, mark in now.items() if mark}
            rest = (thread_time() - started) / _SCAN_CPU_SHARE
            self._next_scan = monotonic() + rest if len(now) > _FEW_FILES and self._are_local() else 0
        return changed

    def _scan(self) -> list[str]:
        found, self._unwatched = [], []
        for folder in self._folders:
            try:
                files = list(map(os.fspath, folder.list_files()))
            except Exception as error:
                _log.info("The files of %s can't be listed: %r", folder.path, error)
                continue
            found += files
            self._unwatched += _behind_links(str(folder.path), files)
        return found

    def _are_local(self) -> bool:
        """Whether every change to the folders goes through this kernel, which then tells of it."""
        try:
            with open("/proc/self/mounts", errors="replace") as table:
                mounts = {line.split()[1].replace("\\040", " "): line.split()[2] for line in table}
        except OSError:
            return False
        kinds = []
        for folder in (os.path.realpath(folder.path) for folder in self._folders):
            above = max((mount for mount in mounts if contains(mount, folder)), key=len, default=None)
            kinds += [kind for mount, kind in mounts.items() if mount == above or contains(folder, mount)]
        return bool(kinds) and _LOCAL_FILE_SYSTEMS.issuperset(kinds)


def _behind_links(root: str, files: list[str]) -> list[str]:
    @cache
    def is_linked(path: str) -> bool:
        return len(path) > len(root) and (os.path.islink(path) or is_linked(os.path.dirname(path)))

    return list(filter(is_linked, files))
