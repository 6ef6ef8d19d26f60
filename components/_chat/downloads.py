"""A folder of the workspace that takes files from strangers, and never loses one to another of the same name."""

import hashlib
import os
import shutil
import stat
from io import BufferedIOBase
from itertools import count
from pathlib import PurePath
from typing import IO, Any, cast

from cellhost import CallError, shorten
from cellhost.toolkit.paths import Root, safe_filename

from .._file_guards import refuse_git_control

_MAX_LISTED = 500


class Downloads:
    """The subfolder `folder` of `base`, which is a path in the workspace."""

    def __init__(self, workspace: Root, base: str, folder: str = "") -> None:
        self._workspace = workspace
        self._folder = workspace.resolve(PurePath(base, folder))
        if not self._folder.is_relative_to(workspace.resolve(base)):
            raise CallError("denied", f"`folder` must be a subfolder of {base}, and {shorten(folder)!r} isn't.")

    def keep(self, content: IO[bytes], name: str) -> dict[str, Any]:
        """Save a whole file under a safe form of its name, numbered if a different file has that name."""
        stem, extension = os.path.splitext(safe_filename(name))
        size = content.seek(0, os.SEEK_END)
        paths = (self._folder / f"{stem}{f' ({number})' * (number > 1)}{extension}" for number in count(1))
        path = next(path for path in paths if self._create(path, content) or self._holds(path, content, size))
        return {"success": True, "file_path": self._absolute(path), "file_size": size, "filename": path.name}

    def listing(self) -> dict[str, Any]:
        """The files here and below, newest first."""
        if not self._workspace.stat(self._folder):
            return {"files": []}
        paths = self._workspace.walk(self._folder, skip=lambda name: name.startswith("."))
        found = [(path, status) for path in paths if (status := self._workspace.stat(path, follow_last=False))]
        found.sort(key=lambda item: -item[1].st_mtime_ns)
        files = [
            {"name": os.path.basename(path), "path": self._absolute(path), "size": status.st_size}
            for path, status in found[:_MAX_LISTED]
        ]
        return {"files": files} | ({"truncated": True, "total": len(found)} if len(found) > len(files) else {})

    def _create(self, path: PurePath, content: IO[bytes]) -> bool:
        """Write the file, unless its name is taken, as another call may do at any moment."""
        if self._workspace.stat(path, follow_last=False):
            return False
        refuse_git_control(self._workspace.folder / path)
        try:
            with self._workspace.writing(path, overwrite=False) as file:
                content.seek(0)
                shutil.copyfileobj(content, file)
        except CallError:
            if not self._workspace.stat(path, follow_last=False):
                raise
            return False
        return True

    def _holds(self, path: PurePath, content: IO[bytes], size: int) -> bool:
        status = self._workspace.stat(path, follow_last=False)
        if not (status and stat.S_ISREG(status.st_mode) and status.st_size == size):
            return False
        with self._workspace.open(path) as existing:
            return digest(existing, "sha256") == digest(content, "sha256")

    def _absolute(self, path: str | PurePath) -> str:
        return str(self._workspace.folder / path)


def digest(file: IO[bytes], algorithm: str) -> str:
    """The hex digest of a whole file."""
    file.seek(0)
    return hashlib.file_digest(cast(BufferedIOBase, file), algorithm).hexdigest()
