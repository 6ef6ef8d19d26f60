"""Plumbing for files: atomic writes, digests, signatures, and which path lies under which."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator
from hashlib import blake2b
from pathlib import Path
from typing import IO


def write_atomically(
    path: Path, content: bytes, *, durable: bool = True, last_check: Callable[[], object] = object
) -> None:
    """Replace a file, keeping its mode, its owner and any symlink that leads to it, unless `last_check` raises."""
    with replacement(target := path.resolve(), open, durable, last_check) as file:
        with contextlib.suppress(FileNotFoundError):
            before = target.stat()
            os.chmod(file.name, stat.S_IMODE(before.st_mode))
            if hasattr(os, "chown"):
                with contextlib.suppress(PermissionError):
                    os.chown(file.name, before.st_uid, before.st_gid)
        file.write(content)


@contextlib.contextmanager
def replacement(
    path: Path, create: Callable[..., IO[bytes]], durable: bool, last_check: Callable[[], object] = object
) -> Iterator[IO[bytes]]:
    """A new file, which takes the place of `path` if the block ends well. `create` is called as `open` is."""
    temporary = path.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with create(temporary, "xb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
        last_check()
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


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


def file_identity(path: str | Path) -> tuple[int, int] | None:
    """Numbers that change only when another file takes this path. None if there is no file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def current_folder() -> str:
    """Empty if it has been deleted, as a deployment does to the folder of the last release."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


def contains(folder: str, path: str) -> bool:
    """Whether `path` is `folder` or lies under it. Both must be absolute and normal."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)
