"""The node's end of a worker: an actor that holds one confined process. No cell code runs in the actor itself."""

import contextlib
import logging
import os
import queue
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from cellhost import CellhostError, Description, NodeWorker, Policy, Progress, Source

_Value = TypeVar("_Value")
_MAX_WAITING = 4000


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.records: queue.Queue[tuple[int, str] | None] = queue.Queue(_MAX_WAITING)

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(queue.Full):
            self.records.put_nowait((record.levelno, record.getMessage()))


class WorkerActor:
    """Errors are returned, since Ray would wrap a raised one."""

    def __init__(self, source: Source, policy: Policy, key: str | None) -> None:
        self._log = _Collector()
        self._progress: queue.Queue[Progress | None] = queue.Queue(_MAX_WAITING)
        cells = logging.getLogger("cellhost.cells")
        cells.setLevel(logging.DEBUG)
        cells.addHandler(self._log)
        cells.propagate = False
        gpus = {name: text for name, text in os.environ.items() if name.endswith("_VISIBLE_DEVICES")}
        policy = msgspec.structs.replace(policy, env=policy.env | gpus)
        self._started = _attempt(lambda: NodeWorker(source, policy, key))

    @property
    def _worker(self) -> NodeWorker:
        if isinstance(self._started, CellhostError):
            raise self._started
        return self._started

    def placed(self) -> None:
        """Returns once a node has had room for this actor."""

    def describe(self) -> Description | CellhostError:
        return _attempt(lambda: self._worker.describe())

    def call(self, request: bytes, with_progress: bool) -> dict[str, Any] | CellhostError:
        try:
            return _attempt(lambda: self._worker.call(request, self._progress.put if with_progress else None))
        finally:
            if with_progress:
                self._progress.put(None)

    def progress(self) -> list[Progress | None]:
        """Wait for news of the running call. None marks its end."""
        return _batch(self._progress)

    def records(self) -> list[tuple[int, str] | None]:
        """Wait for what the cell has logged. None marks the worker's end."""
        return _batch(self._log.records)

    def interrupt(self) -> None:
        if not self._worker.interrupt():
            self._worker.kill()

    def kill(self) -> None:
        self._worker.kill()

    def stop(self) -> None:
        _attempt(lambda: self._worker.stop())
        self._log.records.put(None)


def _attempt(work: Callable[[], _Value]) -> _Value | CellhostError:
    try:
        return work()
    except CellhostError as error:
        return error


def _batch(items: queue.Queue[_Value]) -> list[_Value]:
    first = items.get()
    return [first, *(items.get() for _ in range(items.qsize()))]
