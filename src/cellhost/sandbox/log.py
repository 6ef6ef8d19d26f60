"""Drains a worker's output into `logging` and a bounded file, so that a chatty cell never blocks."""

import contextlib
import logging
import os
import threading

import msgspec

from cellhost.worker.logs import MARK, LogLine

_TAIL_BYTES = 2000
_MAX_FILE_BYTES = 256 << 10
_MAX_LINE_BYTES = 1 << 16
_MAX_LINES_AT_ONCE = 200
_decode_line = msgspec.json.Decoder(LogLine).decode


class WorkerLog:
    """Reads `fd` to its end, and then closes it."""

    def __init__(self, name: str, file: str, fd: int) -> None:
        self.name = name
        self._file = file
        self._tail = ""
        self._thread = threading.Thread(target=self._drain, args=(fd,), name=f"cellhost-log-{name}", daemon=True)
        self._thread.start()

    def last_words(self) -> str:
        """The end of a dead worker's output."""
        self._thread.join(0.5)
        return self._tail.strip()

    def _drain(self, fd: int) -> None:
        partial = b""
        with open(fd, "rb", buffering=0) as output:
            while chunk := output.read(1 << 16):
                whole, _, partial = (partial + chunk).rpartition(b"\n")
                if len(partial) > _MAX_LINE_BYTES:
                    whole, partial = whole + b"\n" + partial, b""
                self._record(whole)
        self._record(partial)

    def _record(self, output: bytes) -> None:
        lines = [_parse(line) for line in output.replace(MARK, b"\n" + MARK).splitlines() if line]
        if not lines:
            return
        text = "".join(f"{line.message}\n" for line in lines)
        self._tail = (self._tail + text)[-_TAIL_BYTES:]
        append_to_log(self._file, text)
        logger = logging.getLogger(f"cellhost.cells.{self.name}")
        for line in lines[-_MAX_LINES_AT_ONCE:]:
            logger.log(line.level, "%s", line.message)


def append_to_log(file: str, text: str) -> None:
    with contextlib.suppress(OSError):  # A read-only home keeps no logs.
        os.makedirs(os.path.dirname(file), exist_ok=True)
        with open(file, "a+b") as log:
            log.write(text.encode(errors="replace"))
            if log.tell() > _MAX_FILE_BYTES:
                log.seek(-_MAX_FILE_BYTES // 2, os.SEEK_END)
                recent = log.read()
                log.truncate(0)
                log.write(recent)


def _parse(line: bytes) -> LogLine:
    if line.startswith(MARK):
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            return _decode_line(line[1:])
    return LogLine(logging.INFO, line.decode(errors="replace"))
