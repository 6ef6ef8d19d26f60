"""Finds a workspace's repositories and .env files, and lists again only the folders that have changed."""

import os
import stat
import time
from contextlib import ExitStack, suppress
from typing import NamedTuple

from .._workspace import git
from .._workspace.env_files import is_env_file

_READ_AND_ENTER = stat.S_IRUSR | stat.S_IXUSR
_SETTLE_NS = 2_000_000_000
"""A file system's clock may be this coarse, so a folder that is newer can change again with no sign."""


class Survey(NamedTuple):
    repositories: list[str]
    env_files: list[str]


class _Listing(NamedTuple):
    stamp: tuple[int, int] | None
    subfolders: list[str]
    found: Survey | None


class Surveyor:
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._listings: dict[str, _Listing] = {}

    def survey(self) -> Survey:
        """A repository around the workspace counts too, since its hooks may lie inside."""
        with ExitStack() as afterwards:
            return self._survey(afterwards)

    def _survey(self, afterwards: ExitStack) -> Survey:
        survey, folder = Survey([], []), self._workspace
        while folder != (folder := os.path.dirname(folder)):
            survey.repositories.extend(filter(os.path.lexists, [os.path.join(folder, ".git")]))
        listings, pending, settled = {}, [self._workspace], time.time_ns() - _SETTLE_NS
        for folder in pending:
            try:
                status = os.lstat(folder)
            except OSError:
                continue
            # No program can set a folder's ctime back.
            stamp, listing = (status.st_ino, status.st_ctime_ns), self._listings.get(folder)
            if not listing or listing.stamp != stamp:
                if not stat.S_ISDIR(status.st_mode):
                    continue
                if status.st_mode & (stat.S_IRUSR | stat.S_IXUSR) == stat.S_IXUSR:  # Git could go where we can't see.
                    open_up(folder, stat.S_IRUSR)
                elif not status.st_mode & stat.S_IXUSR and os.geteuid():  # A command can open what another has closed.
                    open_up(folder, _READ_AND_ENTER)
                    afterwards.callback(_change_mode, folder, 0, _READ_AND_ENTER & ~status.st_mode)
                listing = _listed(folder, stamp if status.st_ctime_ns < settled else None)
            listings[folder] = listing
            pending += listing.subfolders
            if listing.found:
                survey.repositories.extend(listing.found.repositories)
                survey.env_files.extend(listing.found.env_files)
        self._listings = listings
        return survey


def open_up(folder: str, rights: int) -> None:
    """Give its owner back some rights to a folder."""
    _change_mode(folder, rights, 0)


def _change_mode(folder: str, added: int, removed: int) -> None:
    """If a link has taken the folder's place, nothing changes."""
    with suppress(OSError, AttributeError):
        descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if os.readlink(pinned := f"/proc/self/fd/{descriptor}") == folder:
                os.chmod(pinned, stat.S_IMODE(os.fstat(descriptor).st_mode) & ~removed | added)
        finally:
            os.close(descriptor)


def _listed(folder: str, stamp: tuple[int, int] | None) -> _Listing:
    subfolders, markers, found = [], set(), Survey([], [])
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if (name := entry.name.lower()) == ".git":
                found.repositories.append(entry.path)
            elif name in git.MARKERS:
                markers.add(name)
            if entry.is_dir(follow_symlinks=False):
                subfolders.append(entry.path)
            elif ".env" in name and is_env_file(name):
                found.env_files.append(entry.path)
    if git.is_git_dir(markers) and os.path.basename(folder).lower() != ".git":
        found.repositories.append(folder)
    return _Listing(stamp, subfolders, found if any(found) else None)
