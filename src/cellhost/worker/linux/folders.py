"""The workers' temp folders."""

import contextlib
import os
from collections.abc import Iterator
from itertools import islice

_MAX_LOOKED_AT, _MAX_NAMED = 200, 5


def make_root() -> str:
    """A new private folder. `tempfile` would remember its place, and every worker would inherit that."""
    root = os.path.join(os.path.realpath(os.environ["TMPDIR"]), f"cellhost-{os.urandom(6).hex()}")
    os.mkdir(root, 0o700)
    return root


def remove(root: str) -> None:
    """Remove a tree, however deep it is and whatever its modes are. A link leads nowhere, whenever it appears."""
    with contextlib.suppress(OSError), _pinned(root) as top:
        pending = [f"{top}/."]
        for path in pending:
            with _pinned(path) as folder:
                for entry in list(os.scandir(folder)):
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(os.path.join(top, os.urandom(8).hex()))
                        with _pinned(entry.path):  # Only a folder that is writable can move.
                            os.rename(entry.path, pending[-1])
                    else:
                        os.unlink(entry.path)
        for path in (*pending[1:], root):
            os.rmdir(path)


def filled_in(folder: str) -> list[str]:
    """Some names of its files and folders that aren't empty, as a mount point is. No link is followed."""
    with contextlib.suppress(OSError), _pinned(folder) as pinned, os.scandir(pinned) as entries:
        names = (entry.name for entry in islice(entries, _MAX_LOOKED_AT) if _is_filled(entry))
        return sorted(filter(str.isprintable, names))[:_MAX_NAMED]
    return []


def _is_filled(entry: os.DirEntry[str]) -> bool:
    if not entry.is_dir(follow_symlinks=False):
        return entry.is_file(follow_symlinks=False) and entry.stat(follow_symlinks=False).st_size > 0
    with _pinned(entry.path) as folder, os.scandir(folder) as inside:
        return any(inside)


@contextlib.contextmanager
def _pinned(folder: str) -> Iterator[str]:
    """Open up a real folder, and give a path that stays its own."""
    fd = os.open(folder, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        os.chmod(path := f"/proc/self/fd/{fd}", 0o700)
        yield path
    finally:
        os.close(fd)
