"""The workers' temp folders."""

import contextlib
import os


def make_root() -> str:
    """A new private folder. `tempfile` would remember its place, and every worker would inherit that."""
    root = os.path.join(os.path.realpath(os.environ["TMPDIR"]), f"cellhost-{os.urandom(6).hex()}")
    os.mkdir(root, 0o700)
    return root


def remove(root: str) -> None:
    """Remove a tree that nothing uses any more, however deep it is and whatever its modes are."""
    with contextlib.suppress(OSError):
        os.chmod(root, 0o700)
        pending = [root]
        for folder in pending:
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=False):
                    os.chmod(entry.path, 0o700)
                    pending.append(os.path.join(root, os.urandom(8).hex()))
                    os.rename(entry.path, pending[-1])
                else:
                    os.unlink(entry.path)
        for folder in reversed(pending):
            os.rmdir(folder)
