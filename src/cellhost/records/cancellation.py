"""Stopping a call or a run from outside."""

import logging
import threading
from collections.abc import Callable

from cellhost.errors import CallError

_log = logging.getLogger("cellhost")


class Cancellation:
    """Stops calls from another thread, or from a signal's handler. One may be shared by any number of calls."""

    # It has no lock for a signal or a fork to find held: each step on the list is atomic.

    def __init__(self) -> None:
        self.cancelled = False
        self._callbacks: list[Callable[[], object]] = []

    def cancel(self) -> None:
        self.cancelled = True
        while True:
            try:
                callback = self._callbacks.pop(0)
            except IndexError:
                return
            try:
                callback()
            except Exception:
                _log.exception("A cancellation's callback failed")

    def raise_if_cancelled(self) -> None:
        """End a command as cancelled, if it has been. A long one in the host calls this between its steps."""
        if self.cancelled:
            raise cancelled()

    def wait(self, seconds: float | None = None) -> bool:
        """Sleep, but no longer than until cancellation. Says whether that has happened."""
        woken = threading.Event()
        self.add_callback(woken.set)
        try:
            return woken.wait(seconds)
        finally:
            self.remove_callback(woken.set)

    def add_callback(self, callback: Callable[[], object]) -> None:
        """Call `callback` on cancellation, or now if that has happened."""
        self._callbacks.append(callback)
        if self.cancelled:
            self.cancel()

    def remove_callback(self, callback: Callable[[], object]) -> None:
        try:  # noqa: SIM105 (`suppress` would slow every call)
            self._callbacks.remove(callback)
        except ValueError:
            pass


def cancelled(began: bool = True) -> CallError:
    message = "The call was cancelled." if began else "The call was cancelled before it began, so it didn't run."
    return CallError("denied", message, cancelled=True)
