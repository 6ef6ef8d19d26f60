"""Whether the state that a home holds is the user's own, and keeping it private."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from cellhost.records.settings import STATE_FOLDER
from cellhost.settings.places import state_entries
from cellhost.system.files import digest
from cellhost.system.private_files import OWNER_FILE, claim, is_claimed, make_private_folder, user_state_dir

_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def is_foreign(home: Path) -> bool:
    """Whether the home holds something stored that the user's own cellhost may not have stored there."""
    state = home / STATE_FOLDER
    if not is_claimed(state):
        return _holds_anything(state)
    # A pull or an archive can put a store among the user's own. The host's own are never open to others.
    return not _is_open(state / OWNER_FILE) and any(map(_is_open, _stores(state)))


def separate_state(home: Path) -> Path:
    """Where a home's state is kept while what the home itself holds isn't trusted."""
    return user_state_dir().resolve() / "homes" / digest(os.fsencode(home))


def adopt(home: Path) -> None:
    """Make the state that is about to be used private. If nothing is stored in it yet, it is the user's own."""
    state = home / STATE_FOLDER
    if home.is_dir():
        with suppress(OSError):  # A home may be read-only.
            make_private_folder(state)
    if not state.is_dir():
        return
    if not is_claimed(state) and not _holds_anything(state):
        with suppress(OSError):
            (state / "cache" / "descriptions").unlink(missing_ok=True)
            claim(state)
    if hasattr(os, "fwalk") and (_is_open(state) or any(map(_is_open, _stores(state)))):
        _close_to_others(state)


def _holds_anything(state: Path) -> bool:
    """Logs, locks and a cache are of no use to keep, and so no reason to ask."""
    for folder, subfolders, files in os.walk(state):
        if folder == str(state):
            subfolders[:] = {*subfolders} - {"cache", "logs"}
            files[:] = (name for name in files if name != OWNER_FILE and not name.endswith((".lock", ".tmp")))
        if files:
            return not is_claimed(state)  # Another host may have begun it just now.
    return False


def _stores(state: Path) -> list[Path]:
    names = (".db", ".db-wal", ".db-journal", "descriptions", "chat-history")
    return [Path(entry) for entry in state_entries(state) if entry.name.endswith(names) and entry.is_file()]


def _is_open(path: Path) -> bool:
    try:
        return bool(path.stat().st_mode & _OTHERS)
    except OSError:
        return False


def _close_to_others(state: Path) -> None:
    """A folder that the state is linked to may hold other things too, so only its own mode changes."""
    if not state.is_symlink():
        with suppress(OSError, RecursionError):
            for _, subfolders, files, folder in os.fwalk(state):
                for name in subfolders + files:
                    _close_entry(name, folder)
    with suppress(OSError):
        state.chmod(0o700)


def _close_entry(name: str, folder: int) -> None:
    """Not by opening it: closing a descriptor of a database would drop this process's locks on it."""
    with suppress(OSError, NotImplementedError, ValueError):
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if status.st_mode & _OTHERS and (stat.S_ISDIR(status.st_mode) or status.st_nlink == 1):
            os.chmod(name, status.st_mode & stat.S_IRWXU, dir_fd=folder, follow_symlinks=False)
