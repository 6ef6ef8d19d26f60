"""Waits on the registry's state without a lock, which an interrupted waiter could leave held."""

from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic


class Waiters:
    def __init__(self) -> None:
        self._queues: set[SimpleQueue[None]] = set()

    def wait(self, condition: Callable[[], bool], seconds: float | None = None) -> bool:
        """Test the condition after each `wake`, and say whether it came true in time."""
        deadline = None if seconds is None else monotonic() + seconds
        queue: SimpleQueue[None] = SimpleQueue()
        try:
            self._queues.add(queue)
            while not condition():
                left = None if deadline is None else deadline - monotonic()
                if left is not None and left <= 0:
                    return False
                with suppress(Empty):
                    queue.get(timeout=left)
            return True
        finally:
            self._queues.discard(queue)

    def wake(self) -> None:
        for queue in self._queues.copy():
            if queue.empty():
                queue.put(None)
