"""Log records cross to the host as marked lines on stderr, so any thread can write one at any time."""

import logging
import os
from typing import Annotated

import msgspec

from cellhost.errors import shorten

MARK = b"\x1e"
_MAX_MESSAGE = 8000


class LogLine(msgspec.Struct, array_like=True):
    level: Annotated[int, msgspec.Meta(ge=0, le=logging.CRITICAL)]
    message: str


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = shorten(self.format(record), _MAX_MESSAGE).encode(errors="replace").decode()
            line = LogLine(min(record.levelno, logging.CRITICAL), message)
            os.write(2, MARK + msgspec.json.encode(line) + b"\n")
        except Exception:
            self.handleError(record)


def forward_logs(package: str) -> None:
    """The host filters by level, so all goes out from `self.logger` and from the loggers of the cell's modules."""
    logging.getLogger().addHandler(_Forwarder())
    for name in ("cellhost.cells", package):
        logging.getLogger(name).setLevel(logging.DEBUG)
