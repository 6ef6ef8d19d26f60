"""Log records cross to the host as marked lines on stderr, so any thread can write one at any time."""

import logging
import os

import msgspec

MARK = b"\x1e"
_MAX_MESSAGE = 8000


class LogLine(msgspec.Struct, array_like=True):
    level: int
    message: str


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = self.format(record)[:_MAX_MESSAGE].encode(errors="replace").decode()
            os.write(2, MARK + msgspec.json.encode(LogLine(record.levelno, message)) + b"\n")
        except Exception:
            self.handleError(record)


def forward_logs() -> None:
    logging.getLogger().addHandler(_Forwarder())
    logging.getLogger("cellhost.cells").setLevel(logging.DEBUG)
