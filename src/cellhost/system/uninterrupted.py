"""Keeps Ctrl-C from leaving shared state half changed, or a lock held."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

_Value = TypeVar("_Value")


def uninterrupted(work: Callable[[], _Value]) -> _Value:
    """Give what `work` gives. An interrupt ends the wait, and the work still runs to its end.

    Only the main thread is ever interrupted, so it alone hands the work to another.
    """
    if threading.get_ident() != threading.main_thread().ident:
        return work()
    outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def run() -> None:
        try:
            outcomes.put((work(), None))
        except BaseException as error:
            outcomes.put((None, error))

    thread = threading.Thread(target=run, name="cellhost-uninterrupted", daemon=True)
    try:
        thread.start()
    except RuntimeError as failure:
        if isinstance(failure.__context__, KeyboardInterrupt):  # It broke into the wait for the thread to start.
            raise failure.__context__ from None
        return work()  # There are no threads to be had, as when the interpreter exits.
    value: _Value
    value, error = outcomes.get()
    if error:
        raise error
    return value
