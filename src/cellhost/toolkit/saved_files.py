"""Files that belong to one conversation, such as a result that was too long to show."""

import shutil
from pathlib import Path
from typing import Self

from cellhost.records.calls import Call
from cellhost.settings.model import Settings
from cellhost.system.files import digest
from cellhost.toolkit.paths import Root, safe_filename


class SavedFiles:
    """They lie in the host's state, where no confined cell and no other conversation can read them."""

    def __init__(self, settings: Settings, conversation: str) -> None:
        self.folder = settings.state_dir / "results" / digest(conversation.encode(errors="surrogatepass"))
        self._state = settings.state_dir

    @classmethod
    def of(cls, call: Call) -> Self:
        """Those of the call's session. A run without a session has its own, and all other callers share one."""
        return cls(call.host.settings, call.session_id or (call.parent.run_id if call.parent else ""))

    def save(self, name: str, data: bytes) -> Path:
        """Give the file's absolute path, which the `file` tool reads for this conversation alone."""
        path = self.folder / safe_filename(name)
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        Root(self._state).write(path, data)
        return path

    def delete(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
