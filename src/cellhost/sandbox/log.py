"""Takes what a cell logs or prints to `logging` and to a bounded file."""

import contextlib
import logging
import os
import re
import string
import threading
import time
from collections.abc import Callable, Iterable

import msgspec

from cellhost.records.secrets import Secrets
from cellhost.system.display import printable
from cellhost.system.private_files import open_private
from cellhost.worker.logs import MARK, LogLine

_TAIL_CHARACTERS = 32 << 10
_MAX_FILE_BYTES = 256 << 10
_MAX_LINE_BYTES = 1 << 16
_WORD_BYTES = (string.ascii_letters + string.digits + "_-+/=.%").encode()
_MAX_LINES_A_SECOND = 2000
_MAX_BYTES_A_SECOND = 20 << 20
_LAST_WORDS_SECONDS = 0.5
_COLOURS = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")
_decode_line = msgspec.json.Decoder(LogLine).decode


class CellLog:
    """A cell's log: the logger `cellhost.cells.<name>`, and the newest 256 KiB of `file`, if there is one.

    Neither gets one of `secrets`, nor anything by which a cell could take over the terminal that shows it.
    """

    def __init__(self, name: str, file: str, secrets: Iterable[str] = ()) -> None:
        self.name = name
        self._file = file
        self._secrets = Secrets(*secrets)

    @property
    def logger(self) -> logging.Logger:
        return logging.getLogger(f"cellhost.cells.{self.name}")

    def write(self, level: int, message: str) -> None:
        """Send a message to both."""
        self.keep(_stamped(level, message))
        self.logger.log(level, "%s", self.cleaned(message))

    def keep(self, text: str) -> None:
        """Add to the file alone."""
        if not self._file:
            return
        with contextlib.suppress(OSError), open_private(self._file, "a+b") as log:  # A read-only home keeps no logs.
            log.write(self.cleaned(text)[-_MAX_FILE_BYTES:].encode())
            if log.tell() > _MAX_FILE_BYTES:
                log.seek(-_MAX_FILE_BYTES // 2, os.SEEK_END)
                recent = log.read()
                log.truncate(0)
                log.write(recent.partition(b"\n")[2] or recent.decode(errors="ignore").encode())

    def cleaned(self, text: str) -> str:
        return printable(self._secrets.mask(_COLOURS.sub("", text)))


class WorkerLog(CellLog):
    """Reads a worker's output from `fd` to its end, so that a chatty cell never blocks, and then closes it."""

    def __init__(self, name: str, file: str, fd: int, secrets: Iterable[str] = ()) -> None:
        super().__init__(name, file, secrets)
        self._tail = ""
        self._second = 0.0
        self._allowance = 0
        self._thread = threading.Thread(target=self._drain, args=(fd,), name=f"cellhost-log-{name}", daemon=True)
        self._thread.start()

    def last_words(self) -> str:
        """The end of a dead worker's output."""
        self._thread.join(_LAST_WORDS_SECONDS)
        return self.cleaned(self._tail)

    def _drain(self, fd: int) -> None:
        partial = b""
        with open(fd, "rb", buffering=0) as output:
            while chunk := output.read(1 << 16):
                whole, newline, partial = (partial + chunk).rpartition(b"\n")
                if len(partial) > _MAX_LINE_BYTES:  # It is broken between words, since half a secret isn't masked.
                    end = len(partial.rstrip(_WORD_BYTES)) or len(partial)
                    whole, newline, partial = whole + newline + partial[:end], b"\n", partial[end:]
                self._record(whole + newline)
                time.sleep(len(chunk) / _MAX_BYTES_A_SECOND)  # A flood slows its writer, not the host.
        self._record(partial and partial + b"\n")

    def _record(self, output: bytes) -> None:
        printed, *marked = output.split(MARK)
        text = [self._printed(printed)]
        for piece in marked:
            line, _, printed = piece.partition(b"\n")
            try:
                record = _decode_line(line)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                printed = piece
            else:
                text.append(_stamped(record.level, record.message))
                self._pass_on(record.level, [record.message])
            text.append(self._printed(printed))
        if whole := "".join(text):
            self._tail = (self._tail + whole)[-_TAIL_CHARACTERS:]
            self.keep(whole)

    def _printed(self, output: bytes) -> str:
        text = output.decode(errors="replace")
        self._pass_on(logging.INFO, text.splitlines())
        return text if not text or text.endswith("\n") else f"{text}\n"

    def _pass_on(self, level: int, messages: list[str]) -> None:
        logger = self.logger
        if not messages or not logger.isEnabledFor(level):
            return
        if (now := time.monotonic()) - self._second >= 1:
            self._second, self._allowance = now, _MAX_LINES_A_SECOND
        before, self._allowance = self._allowance, self._allowance - len(messages)
        for message in messages[: max(before, 0)]:
            logger.log(level, "%s", self.cleaned(message))
        if self._allowance < 0 <= before:
            logger.warning("Over %d lines in a second. The rest go to the log file only.", _MAX_LINES_A_SECOND)


def logger_in_host(name: Callable[[], str], file: str, secrets: Iterable[str] = ()) -> logging.Logger:
    """A logger for one cell in the host. It stands outside logging's tree, which every host in a process shares."""
    logger = _OwnLogger("cellhost.cells", logging.DEBUG)
    logger.addHandler(_CellLogHandler(name, CellLog("", file, secrets)))
    return logger


class _OwnLogger(logging.Logger):
    def isEnabledFor(self, level: int) -> bool:
        """logging clears the cached answers only of the loggers in its tree."""
        return level >= self.level


class _CellLogHandler(logging.Handler):
    def __init__(self, name: Callable[[], str], log: CellLog) -> None:
        super().__init__()
        self._cell_name = name
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        try:
            log, text = self._log, self.format(record)
            log.name = self._cell_name()
            log.keep(_stamped(record.levelno, text))
            if (cleaned := log.cleaned(text)) != text:
                record.msg, record.args, record.exc_info, record.exc_text = cleaned, (), None, None
                record.stack_info = None
            record.name = log.logger.name
            if log.logger.isEnabledFor(record.levelno):
                log.logger.handle(record)
        except Exception:
            self.handleError(record)


def _stamped(level: int, message: str) -> str:
    return f"{time.strftime('%Y-%m-%d %H:%M:%S')} {logging.getLevelName(level)} {message}\n"
