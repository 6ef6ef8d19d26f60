"""The cell that runs one shell command in a worker of its own, and streams what it prints."""

import codecs
import os
import selectors
import shutil
import subprocess
import threading
import time

import msgspec

from cellhost.cell import BaseCell
from cellhost.errors import CellhostError

HEAD_CHARACTERS = 4_000
TAIL_CHARACTERS = 8_000

_REPORT_SECONDS = 0.05
_GRACE_SECONDS = 0.2
_READ_BYTES = 1 << 20
_MESSAGE_CHARACTERS = 2000


class Excerpt(msgspec.Struct):
    """The start and the end of a text that may grow without limit."""

    head: str = ""
    skipped: int = 0
    tail: str = ""

    def add(self, text: str) -> None:
        room = HEAD_CHARACTERS - len(self.head)
        self.head += text[:room]
        rest = self.tail + text[room:]
        self.skipped += max(0, len(rest) - TAIL_CHARACTERS)
        self.tail = rest[-TAIL_CHARACTERS:]

    def extend(self, later: "Excerpt") -> None:
        self.add(later.head + later.tail)
        self.skipped += later.skipped

    def __str__(self) -> str:
        return self.head + (f"\n[{self.skipped} characters left out]\n" if self.skipped else "") + self.tail


class Output(msgspec.Struct):
    stdout: Excerpt = msgspec.field(default_factory=Excerpt)
    stderr: Excerpt = msgspec.field(default_factory=Excerpt)


class ShellJob(BaseCell):
    def _cmd_run(self, cmd: str | list[str]) -> dict[str, int]:
        """Run a command. Its progress messages add up to lines of JSON, each an `Output` of what is new."""
        words = [shutil.which("bash") or "/bin/sh", "-c", cmd] if isinstance(cmd, str) else cmd
        try:
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        except (OSError, ValueError) as error:
            hint = "" if isinstance(cmd, str) else " A list is one program and its arguments: a shell line is a string."
            raise CellhostError(f"The command couldn't start: {error}.{hint}") from None
        self._relay(process)
        return {"exit_code": process.wait()}

    def _relay(self, process: subprocess.Popen[bytes]) -> None:
        """Go on until the process has ended, and only a moment longer for any children that hold its pipes."""
        selector = selectors.DefaultSelector()
        for name in Output.__struct_fields__:
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            selector.register(getattr(process, name), selectors.EVENT_READ, (name, decoder))
        selector.register(_readable_on_exit(process), selectors.EVENT_READ)
        pending, report_at, end_at = Output(), 0.0, None
        while selector.get_map():
            is_late = end_at is not None and time.monotonic() > end_at
            for key, _ in selector.select(_REPORT_SECONDS if end_at or pending != Output() else None):
                if not (data := os.read(key.fd, _READ_BYTES)):
                    selector.unregister(key.fileobj)
                if key.data:
                    name, decoder = key.data
                    getattr(pending, name).add(decoder.decode(data, final=not data))
                else:
                    end_at = time.monotonic() + _GRACE_SECONDS
            if is_late:
                break
            if time.monotonic() >= report_at and pending != Output():
                self._report(pending)
                pending, report_at = Output(), time.monotonic() + _REPORT_SECONDS
        self._report(pending)

    def _report(self, output: Output) -> None:
        line = msgspec.json.encode(output).decode() + "\n"
        for start in range(0, len(line), _MESSAGE_CHARACTERS):  # The worker would cut a long message.
            self.report_progress(line[start : start + _MESSAGE_CHARACTERS])


def _readable_on_exit(process: subprocess.Popen[bytes]) -> int:
    readable, writable = os.pipe()

    def wait() -> None:
        process.wait()
        os.close(writable)

    threading.Thread(target=wait, daemon=True).start()
    return readable
