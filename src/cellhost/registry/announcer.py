"""Tells the log, the plugins and the listeners of each change: in order, one at a time, and under no lock."""

import logging
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from cellhost.records.sources import LoadError, RegistryChange

_log = logging.getLogger("cellhost")


class Announcer:
    def __init__(self, notify: Callable[..., object], listeners: list[Callable[[RegistryChange], object]]) -> None:
        self._notify = notify
        self._listeners = listeners
        self._queue: deque[Callable[[], object]] = deque()
        self._claims: dict[str, object] = {}

    def add(self, change: RegistryChange, new_errors: Iterable[LoadError]) -> None:
        self._queue.extend([partial(_log.warning, "%s", error) for error in new_errors])
        self._queue.append(partial(self._notify, change=change))
        self._queue.extend([partial(listener, change) for listener in list(self._listeners)])

    def deliver(self) -> None:
        """Empty the queue. If that is under way, it is left to the thread that began, since a listener may reload."""
        claim = object()
        try:
            while self._queue and self._claims.setdefault("queue", claim) is claim:
                while self._queue:
                    _tell(self._queue.popleft())
                self._claims.clear()
        except BaseException:
            if self._claims.get("queue") is claim:
                self._claims.clear()
            raise


def _tell(announcement: Callable[[], object]) -> None:
    try:
        announcement()
    except Exception:
        _log.exception("A registry listener failed")
