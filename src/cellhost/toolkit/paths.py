"""Access to a folder that untrusted code may be changing at the same time."""

import errno
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import BinaryIO, Literal

from cellhost.errors import CallError, shorten

_AnyPath = str | os.PathLike[str]
_SkipReason = Literal["name", "symlink", "special", "unreadable"]

_MAX_PATH_LENGTH = 4096
_MAX_NAME_BYTES = 200
_LOCK_SECONDS = 20
_LOCK_POLL_SECONDS = 0.002
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_UNSAFE_IN_NAME = re.compile(r'[<>:"|?*]')
_REASONS = {
    errno.ENOENT: "doesn't exist",
    errno.EEXIST: "already exists",
    errno.EISDIR: "is a folder, not a file",
    errno.ENOTDIR: "can't be reached, as a part of it isn't a folder",
    errno.ENOTEMPTY: "is a folder that isn't empty",
    errno.ENXIO: "isn't a regular file",
}


class Root:
    """The regular files beneath one folder.

    A path is relative to the folder, or absolute within it. Symlinks are resolved first, and what they lead to
    is then opened one step at a time without following any, so a link swapped in meanwhile can't lead out.
    A failure is a `CallError`: `denied` for a path that leads outside, `invalid_arguments` for the rest.

    The folder's own path is trusted, so make a root of the workspace and never of a folder inside it.
    """

    def __init__(self, folder: _AnyPath) -> None:
        self.folder = Path(os.path.realpath(folder))

    def resolve(self, path: _AnyPath, *, follow_last: bool = True) -> PurePath:
        """Where a path leads, relative to the root. It need not exist."""
        real = real_path(self.folder / path, follow_last=follow_last)
        if not real.is_relative_to(self.folder):
            raise CallError("denied", f"{_quoted(path)} is outside {self.folder}. Give a path inside that folder.")
        return real.relative_to(self.folder)

    def stat(self, path: _AnyPath, *, follow_last: bool = True) -> os.stat_result | None:
        """The status of what is at a path, or None if nothing is."""
        relative = self.resolve(path, follow_last=follow_last)
        with _explained(path), suppress(FileNotFoundError, NotADirectoryError), self.entered(relative.parent) as at:
            return os.stat(relative.name or ".", dir_fd=at, follow_symlinks=False)
        return None

    def open(self, path: _AnyPath) -> BinaryIO:
        """Open a regular file for reading. A pipe or a device is refused without waiting for it."""
        return self._open(path, os.O_RDONLY)

    @contextmanager
    def locked(self, path: _AnyPath, on_wait: Callable[[], object] = lambda: None) -> Iterator[None]:
        """Hold a file while it is read and replaced. Other threads and processes that ask for it wait.

        The lock is on the file itself, if there is one, so it leaves nothing behind.
        """
        deadline, last_change = 0.0, None
        while status := self.stat(path):
            if status.st_ctime_ns != last_change:  # A queue that moves is worth waiting in.
                deadline, last_change = time.monotonic() + _LOCK_SECONDS, status.st_ctime_ns
            self.require_writable(path)
            with self._open_to_lock(path) as file, _lock_if_free(file) as is_held:
                # The last holder may have put another file in its place.
                if is_held and (now := self.stat(path)) and os.path.samestat(now, os.fstat(file.fileno())):
                    yield
                    return
            if time.monotonic() > deadline:
                raise CallError("timeout", f"Another program keeps {_quoted(path)} locked. Try when it has finished.")
            on_wait()
            time.sleep(_LOCK_POLL_SECONDS)
        yield

    def write(self, path: _AnyPath, data: bytes, *, overwrite: bool = True) -> None:
        """Leave the old content or the new, and nothing between. Missing folders are made."""
        with self.writing(path, overwrite=overwrite) as file, _explained(path):
            file.write(data)

    @contextmanager
    def writing(self, path: _AnyPath, *, overwrite: bool = True) -> Iterator[BinaryIO]:
        """A temporary file that takes the path's place if the block ends well, and is removed if not."""
        relative = self.resolve(path)
        temporary = f".{os.urandom(8).hex()}.tmp"
        if before := self.stat(relative):
            with _explained(path):
                _require_regular(before)
                if not overwrite:
                    raise FileExistsError(errno.EEXIST, "")
            self.require_writable(relative)
        mode = 0o600 if before else 0o666
        with _explained(path):
            at = self._open_folder(relative.parent, create=True)
        try:
            with _explained(path):
                descriptor = os.open(temporary, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode, dir_fd=at)
            with open(descriptor, "w+b") as file:
                yield file
                with _explained(path):
                    file.flush()
                    if before:
                        self._copy_metadata(relative, before, descriptor)
                    os.fsync(descriptor)
            with _explained(path):
                if overwrite:
                    os.replace(temporary, relative.name, src_dir_fd=at, dst_dir_fd=at)
                else:
                    os.link(temporary, relative.name, src_dir_fd=at, dst_dir_fd=at, follow_symlinks=False)
        finally:
            with suppress(OSError):
                os.unlink(temporary, dir_fd=at)
            os.close(at)

    def is_writable(self, path: _AnyPath) -> bool:
        """False of a read-only file, even for root."""
        status = self.stat(path)
        return not status or (bool(status.st_mode & 0o222) and os.access(self.folder / path, os.W_OK))

    def require_writable(self, path: _AnyPath) -> None:
        """To replace a file takes only a right to its folder, which would pass over the file's own mode."""
        if not self.is_writable(path):
            cure = "If it is meant to change, make it writable first, as with `chmod u+w`."
            raise CallError("denied", f"{_quoted(path)} is read-only. {cure}")

    def entries(self, path: _AnyPath = ".") -> dict[str, os.stat_result]:
        """What a folder holds, by name and in order. A symlink is described, not followed."""
        return self._entries(self.resolve(path))

    def walk(
        self,
        path: _AnyPath = ".",
        *,
        skip: Callable[[str], bool] = lambda name: False,
        strict: bool = False,
        on_skip: Callable[[PurePath, _SkipReason], object] = lambda path, reason: None,
    ) -> Iterator[str]:
        """The regular files under a folder, relative to the root, leaving out symlinks and the names to `skip`.

        A subfolder that has gone, is closed to us or lies too deep is left out too, or with `strict` is an error.
        `on_skip` hears of each thing that is left out.
        """
        start = self.resolve(path)
        pending = [(start, iter(self._entries(start).items()))]
        while pending:
            folder, remaining = pending[-1]
            for name, status in remaining:
                if skip(name):
                    on_skip(folder / name, "name")
                elif stat.S_ISREG(status.st_mode):
                    yield str(folder / name)
                elif not stat.S_ISDIR(status.st_mode):
                    on_skip(folder / name, "symlink" if stat.S_ISLNK(status.st_mode) else "special")
                else:
                    try:
                        pending.append((folder / name, iter(self._entries(folder / name).items())))
                        break
                    except CallError:
                        if strict:
                            raise
                        on_skip(folder / name, "unreadable")
            else:
                pending.pop()

    def mkdir(self, path: _AnyPath, *, parents: bool = True) -> None:
        """Make a folder, unless it is there."""
        relative = self.resolve(path)
        if not parents and relative.parent.parts and not self.stat(relative.parent):
            raise CallError("invalid_arguments", f"The folder that would hold {_quoted(path)} doesn't exist.")
        with _explained(path):
            os.close(self._open_folder(relative, create=True))

    def remove(self, path: _AnyPath, *, recursive: bool = False) -> None:
        """Remove a file, a symlink (not its target), or a folder that is empty unless `recursive`."""
        relative = self.resolve(path, follow_last=False)
        if not relative.parts:
            raise CallError("denied", f"{self.folder} itself can't be removed. Name something inside it.")
        with _explained(path), self.entered(relative.parent) as at:
            if recursive or not _is_folder(at, relative.name):
                _remove_tree(at, relative.name)
            else:
                os.rmdir(relative.name, dir_fd=at)

    @contextmanager
    def entered(self, relative: PurePath) -> Iterator[int]:
        """The descriptor of a folder, for use as `dir_fd`. `relative` is as `resolve` gave it."""
        descriptor = self._open_folder(relative)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def _open_to_lock(self, path: _AnyPath) -> BinaryIO:
        """NFS locks only a file that is open for writing, which a running program can't be."""
        try:
            return self._open(path, os.O_RDWR)
        except CallError:
            return self.open(path)

    def _open(self, path: _AnyPath, access: int) -> BinaryIO:
        relative = self.resolve(path)
        with _explained(path), self.entered(relative.parent) as at:
            descriptor = os.open(relative.name or ".", access | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=at)
            try:
                _require_regular(os.fstat(descriptor))
            except OSError:
                os.close(descriptor)
                raise
            return open(descriptor, "rb")

    def _entries(self, relative: PurePath) -> dict[str, os.stat_result]:
        if not relative.parts and not self.folder.exists():
            return {}
        _check_length(f"{self.folder}/{relative}")
        found = {}
        with _explained(relative), self.entered(relative) as at:
            for name in sorted(os.listdir(at)):
                with suppress(FileNotFoundError):
                    found[name] = os.stat(name, dir_fd=at, follow_symlinks=False)
        return found

    def _copy_metadata(self, relative: PurePath, before: os.stat_result, descriptor: int) -> None:
        """Give a new file the owner, permissions and extended attributes of the one that it replaces, if we may."""
        for owner in ((-1, before.st_gid), (before.st_uid, -1)):
            with suppress(OSError):
                os.fchown(descriptor, *owner)
        if sys.platform == "linux":
            with suppress(OSError, CallError), self.open(relative) as old:
                for name in set(os.listxattr(old.fileno())) - {"security.capability"}:
                    with suppress(OSError):
                        os.setxattr(descriptor, name, os.getxattr(old.fileno(), name))
        os.fchmod(descriptor, before.st_mode & 0o777)

    def _open_folder(self, relative: PurePath, *, create: bool = False) -> int:
        if create:
            self.folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.folder, _FOLDER)
        for part in relative.parts:
            outer = descriptor
            try:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=outer)
                descriptor = os.open(part, _FOLDER, dir_fd=outer)
            finally:
                os.close(outer)
        return descriptor


def real_path(path: Path, *, follow_last: bool = True) -> Path:
    """Where an absolute path leads at this moment. Open the answer through a `Root`, as it can change."""
    _check_length(str(path))
    with _explained(path):
        if b"\0" in os.fsencode(path):
            raise ValueError("it has a null character")
        if follow_last or path.name == "..":
            return Path(os.path.realpath(path))
        return Path(os.path.realpath(path.parent), path.name)


def safe_filename(name: str, default: str = "file") -> str:
    """A plain, visible name of modest length for a file that a stranger named. It keeps the extension."""
    last = name.replace("\\", "/").rstrip("/").rpartition("/")[2]
    printable = "".join(letter for letter in last if letter.isprintable())
    stem, extension = os.path.splitext(_UNSAFE_IN_NAME.sub("_", printable).lstrip(" .-").rstrip(" ."))
    extension = extension[:20]
    return stem.encode()[: _MAX_NAME_BYTES - len(extension.encode())].decode(errors="ignore") + extension or default


def _check_length(path: str) -> None:
    if len(path) > _MAX_PATH_LENGTH:
        raise CallError("invalid_arguments", f"A path can have at most {_MAX_PATH_LENGTH} characters.")


def _is_folder(at: int, name: str) -> bool:
    return stat.S_ISDIR(os.stat(name, dir_fd=at, follow_symlinks=False).st_mode)


def _remove_tree(outer: int, name: str) -> None:
    """`shutil.rmtree` takes a descriptor for each level, so a deep tree defeats it. This climbs back by `..`."""
    at = os.dup(outer)
    trail = [(os.fstat(at), [name])]

    def step(to: str) -> os.stat_result:
        nonlocal at
        left, at = at, os.open(to, _FOLDER, dir_fd=at)
        os.close(left)
        return os.fstat(at)

    try:
        while trail[0][1]:
            if not (names := trail[-1][1]):
                trail.pop()
                if not os.path.samestat(step(".."), trail[-1][0]):
                    raise OSError("a folder in it was moved meanwhile")
                os.rmdir(trail[-1][1].pop(), dir_fd=at)
            elif _is_folder(at, names[-1]):
                trail.append((step(names[-1]), os.listdir(at)))
            else:
                os.unlink(names.pop(), dir_fd=at)
    finally:
        os.close(at)


def _require_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.ENXIO, "")


@contextmanager
def _lock_if_free(file: BinaryIO) -> Iterator[bool]:
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_held = True
    except BlockingIOError:
        is_held = False
    try:
        yield is_held
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)  # To close it wouldn't do, since a fork may share the descriptor.


@contextmanager
def _explained(path: _AnyPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = _REASONS.get(error.errno or 0) or f"can't be used: {error.strerror or error}"
        raise CallError("invalid_arguments", f"{_quoted(path)} {reason}.") from error
    except (ValueError, RecursionError) as error:
        raise CallError("invalid_arguments", f"{_quoted(path)} can't be used: {error}.") from error


def _quoted(path: _AnyPath) -> str:
    return repr(shorten(os.fspath(path), 200))
