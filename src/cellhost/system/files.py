"""Plumbing for files: atomic writes, digests, signatures, and which path lies under which."""

import contextlib
import os
import stat
from hashlib import blake2b
from pathlib import Path


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace a file, keeping its mode, its owner and any symlink that leads to it."""
    target = path.resolve()
    temporary = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                before = target.stat()
                os.chmod(temporary, stat.S_IMODE(before.st_mode))
                if hasattr(os, "chown"):
                    with contextlib.suppress(PermissionError):
                        os.chown(temporary, before.st_uid, before.st_gid)
            file.write(content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def digest(*parts: bytes) -> str:
    hasher = blake2b(digest_size=16)
    for part in parts:
        hasher.update(b"%d:" % len(part))
        hasher.update(part)
    return hasher.hexdigest()


def signature(path: str | Path) -> tuple[int, ...]:
    """Numbers that change when a file does. Empty if there is no file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ()
    return (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)


def current_folder() -> str:
    """Empty if it has been deleted, as a deployment does to the folder of the last release."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


def contains(folder: str, path: str) -> bool:
    """Whether `path` is `folder` or lies under it. Both must be absolute and normal."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)
