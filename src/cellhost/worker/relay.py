"""The cell that runs a program where pipes can't reach, such as on another machine. Bytes go as base64."""

import contextlib
import os
import select
import subprocess
from base64 import b64decode, b64encode
from typing import Any

from cellhost.cell import BaseCell
from cellhost.worker.launcher import launcher_command

CHUNK_BYTES = 1 << 15
_WAIT_SECONDS = 0.05


class Relay(BaseCell):
    def _cmd_start(self, words: list[str]) -> None:
        """Start the program."""
        pipe = subprocess.PIPE
        self._process = process = subprocess.Popen(launcher_command(words), 0, stdin=pipe, stdout=pipe, stderr=pipe)
        self._pipes: list[Any] = [process.stdin, process.stdout, process.stderr]
        for end in self._pipes:
            os.set_blocking(end.fileno(), False)

    def _cmd_exchange(self, data: str | None) -> dict[str, Any]:
        """Offer some input, or None to end it, and take what has been printed. `status` comes after all output."""
        stdin, *outputs = self._pipes
        if data is None:
            stdin.close()
        status = self._process.poll()
        if status is None and (still_open := [end for end in outputs if not end.closed]):
            select.select(still_open, [stdin] if data else [], [], _WAIT_SECONDS)
        elif status is None and not data:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_WAIT_SECONDS)
        taken = len(offered := b64decode(data or ""))
        with contextlib.suppress(BrokenPipeError):
            taken = (offered and stdin.write(offered)) or 0
        printed = [b64encode(_read(end)).decode() for end in outputs]
        return {"taken": taken, "printed": printed, "status": None if any(printed) else status}


def _read(end: Any) -> bytes:
    if not end.closed and (data := end.read(CHUNK_BYTES)) is not None:
        if not data:
            end.close()
        return bytes(data)
    return b""
