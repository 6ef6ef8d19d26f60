"""Runs trusted cells in the host's own process, through the same runtime that a worker uses."""

import threading
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING, Any

from cellhost.cell import BaseCell, Running, running
from cellhost.errors import CallError, Result
from cellhost.records.calls import Call, cancelled
from cellhost.records.policies import Policy
from cellhost.records.results import Progress
from cellhost.records.sources import Source
from cellhost.records.specs import Description
from cellhost.sandbox.base import Sandbox, Worker, boot_message, decode_result, failure_error, make_folders
from cellhost.sandbox.log import logger_in_host
from cellhost.worker.protocol import Failure, Request

if TYPE_CHECKING:
    import asyncio


class InHostSandbox(Sandbox):
    reentrant = True

    def __init__(self, source: Source, policy: Policy) -> None:
        self._source = source
        self._policy = policy

    def start(self, class_name: str | None) -> Worker:
        return _InHostWorker(self._source, self._policy)


class _InHostWorker(Worker):
    def __init__(self, source: Source, policy: Policy) -> None:
        from cellhost.worker.runtime import Runtime

        self._policy = policy
        self._has_folders = source.kind != "builtin"
        if self._has_folders:  # A built-in cell that is only listed leaves no trace in the home.
            make_folders(policy)
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._runtime = Runtime(
            boot_message(source, policy, None), f"_cellhost_{id(self):x}", self._wait, self._give_logger
        )

    def describe(self) -> Description:
        return self._runtime.load()

    def call(self, class_name: str, call: Call) -> Result:
        if not self._has_folders:
            make_folders(self._policy)
            self._has_folders = True
        request = Request(class_name, call.command, dict(call.arguments), call.session_id, call.platform_context)
        try:
            outcome = self._runtime.run(request, Running(lambda *told: call.report(Progress(*told)), call))
        except SystemExit as stop:
            raise CallError("crashed", f"The command called exit({stop.code!r}).") from None
        if isinstance(outcome, Failure):
            raise cancelled() if call.cancellation.cancelled else failure_error(outcome)
        return decode_result(outcome, self._policy.limits)

    def kill(self) -> None:
        """A thread can't be killed. A long command should watch its call's `cancellation`."""

    def stop(self) -> None:
        self._runtime.unload()
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _give_logger(self, cell: BaseCell) -> None:
        vars(cell)["logger"] = logger_in_host(partial(_name_of, cell), self._policy.log_file)

    def _wait(self, awaitable: Awaitable[Any]) -> Any:
        """Async commands share one loop, so that they can share a client made in `on_load`."""
        import asyncio

        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=partial(_run, self._loop), name="cellhost-cell-loop", daemon=True).start()
        future = asyncio.run_coroutine_threadsafe(_await(awaitable), self._loop)
        current = running.get()
        if not (current and current.call):
            return future.result()
        current.call.cancellation.add_callback(future.cancel)
        try:
            return future.result()
        finally:
            future.cancel()
            current.call.cancellation.remove_callback(future.cancel)


def _name_of(cell: BaseCell) -> str:
    """A cell may log before `__init__` has set what its name is made from."""
    return getattr(cell, "cell_name", type(cell).__name__.lower())


async def _await(awaitable: Awaitable[Any]) -> Any:
    try:
        return await awaitable
    except SystemExit as stop:  # It would end the shared loop.
        raise RuntimeError(f"The command called exit({stop.code!r}).") from None


def _run(loop: "asyncio.AbstractEventLoop") -> None:
    try:
        loop.run_forever()
    finally:
        loop.close()
