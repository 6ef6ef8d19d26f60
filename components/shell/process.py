"""The cell that runs one shell command in a worker of its own, and streams what it prints."""

import codecs
import os
import selectors
import shutil
import subprocess
import threading
import time

import msgspec

from cellhost import BaseCell, CellhostError

BATCH_CHARACTERS = 1 << 18
TAIL_CHARACTERS = 8_000

_REPORT_SECONDS = 0.05
_GRACE_SECONDS = 0.2
_MESSAGE_CHARACTERS = 4000


class Chunk(msgspec.Struct):
    """What is new on a stream, and how many characters were dropped before it."""

    skipped: int = 0
    text: str = ""


class ShellProcess(BaseCell):
    def _cmd_run(self, cmd: str | list[str], max_characters: int) -> dict[str, int]:
        """Run a command. Its progress messages add up to lines of JSON, each a `Chunk` for stdout and for stderr."""
        words = [shutil.which("bash") or "/bin/sh", "-c", cmd] if isinstance(cmd, str) else cmd
        try:
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        except (OSError, ValueError) as error:
            hint = "" if isinstance(cmd, str) else " A list is one program and its arguments: a shell line is a string."
            raise CellhostError(f"The command couldn't start: {error}.{hint}") from None
        self._relay(process, [_Stream(max_characters), _Stream(max_characters)])
        return {"exit_code": process.wait()}

    def _relay(self, process: subprocess.Popen[bytes], streams: "list[_Stream]") -> None:
        """Go on until the process has ended, and only a moment longer for any children that hold its pipes."""
        selector = selectors.DefaultSelector()
        for pipe, stream in zip((process.stdout, process.stderr), streams, strict=True):
            assert pipe
            selector.register(pipe, selectors.EVENT_READ, stream)
        selector.register(_readable_on_exit(process), selectors.EVENT_READ)
        pending, report_at, end_at = 0, 0.0, None
        while selector.get_map():
            is_late = end_at is not None and time.monotonic() > end_at
            for key, _ in selector.select(_REPORT_SECONDS if end_at or pending else None):
                if not (data := os.read(key.fd, 4 * BATCH_CHARACTERS)):
                    selector.unregister(key.fileobj)
                if key.data:
                    key.data.add(data)
                else:
                    end_at = time.monotonic() + _GRACE_SECONDS
            if is_late:
                break
            pending = sum(len(stream.pending.text) for stream in streams)
            if pending > BATCH_CHARACTERS or (pending and time.monotonic() >= report_at):
                self._report(streams)
                pending, report_at = 0, time.monotonic() + _REPORT_SECONDS
        self._report(streams)

    def _report(self, streams: "list[_Stream]") -> None:
        line = msgspec.json.encode([stream.take() for stream in streams]).decode() + "\n"
        for start in range(0, len(line), _MESSAGE_CHARACTERS):  # The worker would cut a long message.
            self.report_progress(line[start : start + _MESSAGE_CHARACTERS])


class _Stream:
    """Past `room` characters, only the latest are passed on, so that a flood doesn't busy the host."""

    def __init__(self, room: int) -> None:
        self.pending = Chunk()
        self._room = room
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, data: bytes) -> None:
        text = self.pending.text + self._decoder.decode(data, final=not data)
        skipped = max(0, len(text) - TAIL_CHARACTERS) if self._room <= 0 else 0
        self.pending = Chunk(self.pending.skipped + skipped, text[skipped:])

    def take(self) -> Chunk:
        chunk, self.pending = self.pending, Chunk()
        self._room -= len(chunk.text)
        return chunk


def _readable_on_exit(process: subprocess.Popen[bytes]) -> int:
    readable, writable = os.pipe()

    def wait() -> None:
        process.wait()
        os.close(writable)

    threading.Thread(target=wait, daemon=True).start()
    return readable
