"""Finds the changes that no event tells of, by comparing files' signatures."""

import contextlib
import os
from collections.abc import Callable, Iterable
from time import monotonic, thread_time

from cellhost.discovery.layout import code_paths
from cellhost.records.settings import Settings
from cellhost.records.variables import ENV_FILE
from cellhost.system.files import contains, signature

_SCAN_CPU_SHARE = 0.0005
_FEW_FILES = 200
_LOCAL_FILE_SYSTEMS = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}


class Poller:
    """Links, packages and the settings are looked at every time.

    So is the whole folder, unless events can be relied on. Then a large one is scanned only now and then.
    """

    def __init__(self, settings: Settings, other_files: Callable[[], list[str]]) -> None:
        self._settings = settings
        self._other_files = other_files
        self._seen: dict[str, tuple[int, ...]] = {}
        self._unwatched: list[str] = []
        self._next_scan = 0.0
        self.changes(watched=False)

    def note(self, paths: Iterable[str]) -> None:
        """These changes are known already."""
        for path in paths:
            if path in self._seen or path.endswith(".py"):
                self._seen[path] = signature(path)
            if os.path.islink(path):
                self._next_scan = 0

    def changes(self, watched: bool) -> dict[str, bool]:
        """Each path that has changed since it was last seen, and whether it exists."""
        paths = [str(self._settings.file), str(self._settings.home / ENV_FILE), *self._other_files()]
        started, scanning = thread_time(), not watched or monotonic() >= self._next_scan
        if scanning:
            paths += [*self._scan(), *self._seen]
        now = {path: signature(path) for path in {*paths, *self._unwatched}}
        changed = {path: bool(mark) for path, mark in now.items() if mark != self._seen.get(path, ())}
        self._seen.update(now)
        if scanning:
            self._seen = {path: mark for path, mark in now.items() if mark}
            rest = (thread_time() - started) / _SCAN_CPU_SHARE
            self._next_scan = monotonic() + rest if len(now) > _FEW_FILES and self._is_local() else 0
        return changed

    def _scan(self) -> list[str]:
        found: dict[str, bool] = {}
        with contextlib.suppress(OSError):
            found = dict(code_paths(self._settings.components_dir))
        self._unwatched = [path for path, is_linked in found.items() if is_linked]
        return list(found)

    def _is_local(self) -> bool:
        """Whether every change to the folder goes through this kernel, which then tells of it."""
        folder = os.path.realpath(self._settings.components_dir)
        try:
            with open("/proc/self/mounts", errors="replace") as table:
                mounts = {line.split()[1].replace("\\040", " "): line.split()[2] for line in table}
        except OSError:
            return False
        above = max((mount for mount in mounts if contains(mount, folder)), key=len, default=None)
        kinds = [kind for mount, kind in mounts.items() if mount == above or contains(folder, mount)]
        return bool(kinds) and _LOCAL_FILE_SYSTEMS.issuperset(kinds)
