"""Makes, opens and writes the host's own files: private whatever the umask, and never through a link at the name.

Missing folders are made each time, so state that was deleted under a running host comes back.
"""

import errno
import os
import stat
import struct
import sys
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal

from cellhost.records.settings import STATE_FOLDER
from cellhost.system.files import replacement

if TYPE_CHECKING:
    from filelock import BaseFileLock

AnyPath = str | os.PathLike[str]

OWNER_FILE = ".owner"
_KEY_BYTES = 32
_OWNER_ONLY_ACL = struct.pack("<I" + "HHi" * 3, 2, 0x01, 7, -1, 0x04, 0, -1, 0x20, 0, -1)
"""Linux's form of `user::rwx,group::---,other::---`. As a folder's default, it takes the place of the umask."""
_CAUTIOUS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOCTTY", 0)


def user_state_dir() -> Path:
    """What cellhost keeps for the user outside every home, where no home can bring or change it."""
    from platformdirs import user_state_path

    return user_state_path("cellhost")


def make_private_folder(path: AnyPath, *, for_cell: bool = False) -> None:
    """Make a folder and those above it with mode 0700. One that exists stays as it is.

    With `for_cell`, what other programs make in it is private too, where the file system has access control lists.
    """
    folder = Path(path)
    if folder.is_dir():
        return
    if not os.path.lexists(folder.parent):
        make_private_folder(folder.parent)
    try:
        folder.mkdir(0o700)
    except FileExistsError:
        if not folder.is_dir():
            raise
    else:
        with suppress(OSError):  # Some file systems have no modes.
            folder.chmod(0o700)
            if for_cell and sys.platform == "linux":
                os.setxattr(folder, "system.posix_acl_default", _OWNER_ONLY_ACL)
        if folder.name == STATE_FOLDER:
            claim(folder)


def open_private(path: AnyPath, mode: Literal["rb", "ab", "a+b", "xb"] = "rb") -> IO[bytes]:
    """Open a regular file. A link, a pipe or a device is an `OSError`."""
    if mode != "rb":
        make_private_folder(Path(path).parent)
    return open(path, mode, opener=_open_regular)


def write_private(path: AnyPath, content: bytes, *, durable: bool = True) -> None:
    """Leave the old content or the new, and nothing between. A link is replaced, and its target left alone."""
    with replacement(Path(path), open_private, durable) as file:
        file.write(content)


def private_lock(path: AnyPath, timeout: float = -1) -> "BaseFileLock":
    """A lock between threads and processes, to use in `with`."""
    from filelock import FileLock

    open_private(path, "ab").close()
    return FileLock(path, timeout, mode=0o600)


def claim(state: Path) -> None:
    """Mark a state folder as begun by this user in this place. Where that can't be done, it stays unmarked."""
    with suppress(OSError):
        write_private(state / OWNER_FILE, _owner_mark(state), durable=False)


def is_claimed(state: Path) -> bool:
    try:
        with open_private(state / OWNER_FILE) as file:
            return file.read(1024) == _owner_mark(state)
    except OSError:
        return False


def _owner_mark(state: Path) -> bytes:
    """Nobody else can work it out, and it doesn't hold for a copy of the folder."""
    with open_private(user_state_dir() / "key", "a+b") as file:
        if file.seek(0, os.SEEK_END) < _KEY_BYTES:
            file.write(os.urandom(_KEY_BYTES))  # If two hosts append at once, both read the first one's.
        file.seek(0)
        key = file.read(_KEY_BYTES)
    return blake2b(os.fsencode(os.path.realpath(state)), key=key, digest_size=16).hexdigest().encode()


def _open_regular(path: str, flags: int) -> int:
    descriptor = os.open(path, flags | _CAUTIOUS, 0o600)
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file", path)
    if flags & os.O_CREAT and stat.S_IMODE(mode) != 0o600 and os.chmod in os.supports_fd:
        with suppress(OSError):
            os.chmod(descriptor, 0o600)
    return descriptor
