"""Work that a cancelled run can walk away from."""

import contextvars
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent import futures
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from cellhost.records.cancellation import Cancellation

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_Value = TypeVar("_Value")


class RunCancelledError(Exception):
    """The run was cancelled while it waited."""


class Waiter:
    """Does a run's blocking work on one thread, so that the run can leave it behind when cancelled."""

    def __init__(self) -> None:
        self.cancellation = Cancellation()
        self.inline = False
        """Set it if nothing can cancel the run, which then saves the hand-over."""
        self.event_loop: AbstractEventLoop | None = None
        """The caller's, if the run has one that it doesn't block."""
        self.blocks_a_loop = False
        """Whether the run was started, and is waited for, on an event loop's thread."""
        self._jobs: SimpleQueue[Callable[[], None] | None] | None = None

    def run(self, work: Callable[[], _Value], grace: float = 0) -> _Value:
        """After cancellation, the work has `grace` seconds to end."""
        if self.inline:
            return work()
        if not self._jobs:
            self._jobs = SimpleQueue()
            start(partial(_serve, self._jobs))
        future, job = _job(work)
        self._jobs.put(job)
        return wait(future, self.cancellation, grace)

    def run_async(self, work: Coroutine[Any, Any, _Value], loop: "AbstractEventLoop | None") -> _Value:
        """Run a coroutine on another thread's event loop, or with None on a new one. Cancellation stops it."""
        return wait_async(work, loop, self.cancellation)

    def close(self) -> None:
        if self._jobs:
            self._jobs.put(None)


def start(work: Callable[[], _Value]) -> Future[_Value]:
    """Run on a daemon thread, since a pool's threads would hold up the exit for work that nobody waits for."""
    future, job = _job(work)
    threading.Thread(target=contextvars.copy_context().run, args=(job,), name="cellhost-agent", daemon=True).start()
    return future


@contextmanager
def on_cancel(cancellation: Cancellation, callback: Callable[[], object]) -> Iterator[None]:
    cancellation.add_callback(callback)
    try:
        yield
    finally:
        cancellation.remove_callback(callback)


def wait(future: Future[_Value], cancellation: Cancellation, grace: float = 0) -> _Value:
    woken = threading.Event()
    future.add_done_callback(lambda _: woken.set())
    with on_cancel(cancellation, woken.set):
        woken.wait()
    if grace and not future.done():
        futures.wait([future], grace)
    if future.cancel() or not future.done():
        raise RunCancelledError
    return future.result()


def wait_async(
    work: Coroutine[Any, Any, _Value], loop: "AbstractEventLoop | None", cancellation: Cancellation
) -> _Value:
    """Run a coroutine on another thread's event loop, or on one of its own. Cancellation stops it."""
    import asyncio

    async def alone() -> _Value:
        return await asyncio.to_thread(wait_async, work, asyncio.get_running_loop(), cancellation)

    if loop and loop.is_running():
        return wait(asyncio.run_coroutine_threadsafe(work, loop), cancellation)
    return start(lambda: asyncio.run(alone())).result()


def _job(work: Callable[[], _Value]) -> tuple[Future[_Value], Callable[[], None]]:
    future: Future[_Value] = Future()
    future.set_running_or_notify_cancel()

    def job() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    return future, job


def _serve(jobs: SimpleQueue[Callable[[], None] | None]) -> None:
    while job := jobs.get():
        job()
