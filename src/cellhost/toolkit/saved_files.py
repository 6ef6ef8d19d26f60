"""Files that belong to one conversation, such as a result that was too long to show."""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from cellhost.records.calls import Call
from cellhost.records.scopes import OWNER, Scope
from cellhost.records.settings import Settings
from cellhost.settings.places import state_path
from cellhost.system.files import digest
from cellhost.system.private_files import write_private
from cellhost.toolkit.paths import safe_filename
from cellhost.toolkit.rights import Rights

_WITHOUT_SESSION = "runs"
_KEPT_SECONDS = 24 * 3600


class SavedFiles:
    """They lie in the host's state, where no confined cell and no other conversation can read them.

    A session's go when it is deleted. Any others go a day after the last of them was saved, at the latest.
    """

    def __init__(self, settings: Settings, session_id: str | None, run_id: str = "", scope: Scope = OWNER) -> None:
        self._scope = scope
        self._settings = settings
        self._has_session = bool(session_id)
        self._key = session_id or run_id
        self._has_saved = False

    @classmethod
    def of(cls, call: Call) -> Self:
        """Those of the call's session. A run without a session has its own, and so has each other kind of caller."""
        run_id = call.parent.run_id if call.parent else Rights.of(call).identity
        return cls(call.host.settings, call.session_id, run_id, call.scope)

    @property
    def folder(self) -> Path:
        above = ("results",) if self._has_session else ("results", _WITHOUT_SESSION)
        return state_path(self._settings, *above, digest(self._key.encode(errors="surrogatepass")), scope=self._scope)

    def save(self, name: str, data: bytes) -> Path:
        """Give the file's absolute path, which the `file` tool reads for this conversation alone."""
        folder = self.folder
        if not (self._has_session or self._has_saved):
            _delete_old(folder)
        self._has_saved = True
        write_private(path := folder / safe_filename(name), data)
        return path

    def delete(self, but_for: str = "") -> None:
        """Delete the files, except those whose names begin with `but_for`."""
        if not but_for:
            return shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):
            for path in (folder := self.folder).iterdir():
                if not path.name.startswith(but_for):
                    path.unlink()
            folder.rmdir()


def _delete_old(own: Path) -> None:
    """Callers outside a run share a folder, which may never grow old itself."""
    oldest = time.time() - _KEPT_SECONDS
    for path in [*own.parent.glob("*"), *own.glob("*")]:
        with suppress(OSError):
            if path.lstat().st_mtime < oldest:
                shutil.rmtree(path) if path.parent != own else path.unlink()
