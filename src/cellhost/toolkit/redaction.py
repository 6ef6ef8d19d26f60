"""Keeps secrets out of error messages and out of the HTTP library's log."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from cellhost.records.secrets import HIDDEN, Secrets
from cellhost.settings.secrets import secrets_in

_USER_INFO = re.compile(r"(?<=://)[^\s/?#]+@")
_URL = re.compile(r"https?://[^\s\"'<>]+", re.IGNORECASE)

_active: ContextVar["Redactor | None"] = ContextVar("redactor", default=None)


class Redactor(Secrets):
    """Call it with a text to hide the secrets, plain or encoded, and every URL's credentials and query."""

    HIDDEN = HIDDEN
    """What stands in a secret's place."""
    secrets_in = staticmethod(secrets_in)

    def __call__(self, text: str) -> str:
        return _URL.sub(_without_query, _USER_INFO.sub(f"{HIDDEN}@", self.mask(text)))

    @contextmanager
    def in_http_logs(self) -> Iterator[None]:
        """Redact what the HTTP library logs for this thread. The program's other requests are left alone."""
        logging.getLogger("httpx2").addFilter(_redact_record)
        logging.getLogger("httpcore2.http11").addFilter(_drop_record)  # Its debug lines list whole headers.
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


def _without_query(url: re.Match[str]) -> str:
    address, mark, _ = url[0].partition("?")
    return f"{address}?{HIDDEN}" if mark else address


def _redact_record(record: logging.LogRecord) -> bool:
    if (redactor := _active.get()) is not None:
        record.msg, record.args = redactor(record.getMessage()), ()
    return True


def _drop_record(record: logging.LogRecord) -> bool:
    return _active.get() is None
