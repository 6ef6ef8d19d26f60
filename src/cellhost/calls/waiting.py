"""The two ways for a call to wait: by blocking its thread, or on an event loop."""

import contextlib
import contextvars
from collections.abc import Callable
from functools import partial
from typing import Generic, Protocol, TypeVar

from cellhost.errors import CallError, Result
from cellhost.pool.base import QueuedCall
from cellhost.pool.threads import Threads
from cellhost.records.calls import Call
from cellhost.records.cancellation import cancelled

_Value = TypeVar("_Value")


class CallWaiter(Protocol):
    async def result(self, queued: QueuedCall) -> Result | None:
        """Take a call through its queue. None if a newer version of the cell has taken over."""

    async def step(self, call: Call, work: Callable[[], _Value]) -> _Value:
        """Do something that may block before the command begins, such as asking a person."""


class Blocking:
    """Never suspends, so a coroutine that waits this way needs no event loop."""

    async def result(self, queued: QueuedCall) -> Result | None:
        return queued.join_and_run()

    async def step(self, call: Call, work: Callable[[], _Value]) -> _Value:
        return work()


class OnEventLoop:
    """What a thread has taken up goes on whatever the loop does, so a stopped loop holds up no other caller."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads

    async def result(self, queued: QueuedCall) -> Result | None:
        try:
            if not queued.join():
                return None
            if queued.answers_at_once():
                return queued.run()
            queued.run_later(job := _AwaitedJob(queued.run), job.fail)
            return await job.future
        except BaseException:
            queued.abandon()
            raise

    async def step(self, call: Call, work: Callable[[], _Value]) -> _Value:
        job = _AwaitedJob(work)
        give_up = partial(job.fail, cancelled(began=False))
        call.cancellation.add_callback(give_up)
        try:
            if not call.cancellation.cancelled:
                self._threads.submit(job)
            return await job.future
        finally:
            call.cancellation.remove_callback(give_up)


class _AwaitedJob(Generic[_Value]):
    """Work for another thread, in this task's context, whose outcome settles `future`."""

    def __init__(self, work: Callable[[], _Value]) -> None:
        import asyncio

        self.future: asyncio.Future[_Value] = asyncio.get_running_loop().create_future()
        self._context = contextvars.copy_context()
        self._work = work

    def __call__(self) -> None:
        try:
            self._settle(partial(self.future.set_result, self._context.run(self._work)))
        except StopIteration:  # A future refuses to hold one.
            self.fail(CallError("exception", "StopIteration was raised."))
        except BaseException as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        self._settle(partial(self.future.set_exception, error))

    def _settle(self, settle: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self.future.get_loop().call_soon_threadsafe(lambda: self.future.done() or settle())
