"""An access token that expires, shared by the calls of one cell."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from cellhost import CellhostError

_Value = TypeVar("_Value")

Fetch = Callable[[], tuple[str, float]]
"""Gives a token and the seconds that it has left."""


class TokenRejected(CellhostError):
    """The service did nothing, because it doesn't accept the token."""


class TokenCache:
    """Renews a token `margin` seconds before it expires, once however many threads want it."""

    def __init__(self, margin: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._margin = margin
        self._clock = clock
        self._lock = threading.Lock()
        self._token: str | None = None
        self._renew_at = 0.0

    def use(self, fetch: Fetch, act: Callable[[str], _Value]) -> _Value:
        """Call `act` with a token. If it raises `TokenRejected`, call it once more with a fresh one."""
        token = self._get(fetch)
        try:
            return act(token)
        except TokenRejected:
            return act(self._get(fetch, rejected=token))

    def _get(self, fetch: Fetch, rejected: str | None = None) -> str:
        with self._lock:
            now = self._clock()
            if self._token is None or self._token == rejected or now >= self._renew_at:
                self._token, seconds = fetch()
                self._renew_at = now + seconds - self._margin
            return self._token
