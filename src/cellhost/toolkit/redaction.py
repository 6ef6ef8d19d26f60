"""Keeps secrets out of error messages and out of the HTTP library's log."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from urllib.parse import quote

HIDDEN = "[redacted]"

_USER_INFO = re.compile(r"(?<=://)[^\s/?#]+@")
_URL = re.compile(r"https?://[^\s\"'<>]+", re.IGNORECASE)

_active: ContextVar["Redactor | None"] = ContextVar("redactor", default=None)


class Redactor:
    """Call it with a text to hide the secrets, plain or URL-encoded, and every URL's credentials and query."""

    def __init__(self, *secrets: str | None) -> None:
        self._patterns: dict[str, re.Pattern[str]] = {}
        self.add(*secrets)

    def add(self, *secrets: str | None) -> None:
        """Hide these too, as when a token has been issued. Empty ones are skipped."""
        for secret in filter(None, secrets):
            self._patterns[secret] = re.compile("".join(map(_spellings, secret)))

    def __call__(self, text: str) -> str:
        for secret in sorted(self._patterns.copy(), key=len, reverse=True):  # One may contain another.
            text = self._patterns[secret].sub(HIDDEN, text)
        return _URL.sub(_without_query, _USER_INFO.sub(f"{HIDDEN}@", text))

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


def _spellings(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    encoded = "".join(f"%{byte:02X}" for byte in character.encode())
    others = {" ": r"|\+", "/": r"|\\/"}.get(character, "")  # As forms and some JSON writers spell them.
    return f"(?:(?i:{quote(encoded)}|{encoded})|{re.escape(character)}{others})"


def _without_query(url: re.Match[str]) -> str:
    address, mark, _ = url[0].partition("?")
    return f"{address}?{HIDDEN}" if mark else address


def _redact_record(record: logging.LogRecord) -> bool:
    if redactor := _active.get():
        record.msg, record.args = redactor(record.getMessage()), ()
    return True


def _drop_record(record: logging.LogRecord) -> bool:
    return _active.get() is None
