from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any
from uuid import uuid4

from cellhost import BaseCell, CallError


class FolderSize(BaseCell):
    """Measures folders in the background, so that no call has to wait."""

    cell_name = "folder_size"

    def on_load(self) -> None:
        # Threads end with the worker, which stops after 300 s without a call. For work at set times, use `scheduler`.
        self._threads = ThreadPoolExecutor(2)
        self._jobs: dict[str, Future[int]] = {}

    def on_unload(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _cmd_start(self, folder: str = ".") -> dict[str, str]:
        """Start measuring a folder.

        Args:
            folder: A folder in the workspace.
        """
        job = uuid4().hex[:8]
        self._jobs[job] = self._threads.submit(_measure, Path(folder))
        return {"job": job}

    def _cmd_status(self, job: str) -> dict[str, Any]:
        """Say whether a job is done, and give its result if so.

        Args:
            job: What `start` returned.
        """
        if job not in self._jobs:
            raise CallError("invalid_arguments", f"There is no job {job!r}. Start it again.")
        return {"done": True, "bytes": self._jobs[job].result()} if self._jobs[job].done() else {"done": False}


def _measure(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file())
