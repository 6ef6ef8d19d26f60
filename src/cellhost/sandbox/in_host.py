"""Runs trusted cells in the host's own process, through the same runtime that a worker uses."""

import threading
from collections.abc import Awaitable, Callable
from contextlib import closing
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from cellhost.cell import BaseCell, Running, running
from cellhost.errors import CallError, Result
from cellhost.records.calls import Call
from cellhost.records.cancellation import Cancellation, cancelled
from cellhost.records.policies import Policy
from cellhost.records.results import Progress
from cellhost.records.sources import Source
from cellhost.records.specs import Description
from cellhost.sandbox.base import Sandbox, Worker, boot_message, decode_result, failure_error, make_folders
from cellhost.sandbox.folders import FolderCheck
from cellhost.sandbox.log import logger_in_host
from cellhost.settings.secrets import credential_secrets
from cellhost.worker.protocol import Failure, Request

if TYPE_CHECKING:
    import asyncio


class InHostSandbox(Sandbox):
    reentrant = True

    def __init__(self, source: Source, policy: Policy) -> None:
        self._source = source
        self._policy = policy

    def start(self, key: str | None) -> Worker:
        return _InHostWorker(self._source, self._policy)


class _InHostWorker(Worker):
    def __init__(self, source: Source, policy: Policy) -> None:
        from cellhost.worker.runtime import Runtime

        self._policy = policy
        if not source.built_in:  # A built-in cell that is only listed leaves no trace in the home.
            make_folders(policy)
        self._folders: FolderCheck | None = None
        self._loop = _SharedLoop()
        self._runtime = Runtime(
            boot_message(source, policy, None), f"_cellhost_{id(self):x}", self._loop.wait, self._give_logger
        )

    def describe(self) -> Description:
        return self._runtime.load()

    def call(self, key: str, call: Call) -> Result:
        folders = self._folders
        if not folders or folders.replaced(call):
            make_folders(self._policy)
            folders = self._folders = FolderCheck([self._policy.workspace, self._policy.data_dir])
        request = Request(key, call.command, dict(call.arguments), call.session_id, call.platform_context)
        current = Running(lambda *told: call.report(Progress(*told)), call)
        try:  # In a copy of the context, so that no interruption can leave the caller's marked as in a command.
            outcome = copy_context().run(self._runtime.run, request, current)
        except SystemExit as stop:
            raise CallError("crashed", f"The command called exit({stop.code!r}).") from None
        if isinstance(outcome, Failure):
            unaware = call.cancellation.cancelled and not outcome.details.get("cancelled")
            raise cancelled() if unaware else failure_error(outcome)
        folders.note_success()
        return decode_result(outcome, self._policy.limits)

    def kill(self) -> None:
        """A thread can't be killed. A long command should watch its call's `cancellation`."""

    def stop(self) -> None:
        self._runtime.unload()
        self._loop.stop()

    def _give_logger(self, cell: BaseCell) -> None:
        secrets = (*self._policy.secrets, *credential_secrets(cell.credentials, self._policy))
        vars(cell)["logger"] = logger_in_host(partial(_name_of, cell), self._policy.log_file, secrets)


class _SharedLoop:
    """A source's async commands share one event loop, so that they can share a client made in `on_load`.

    A caller takes no lock here, not even a future's, since Ctrl-C could leave it held.
    """

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        loop, current = self._running_loop(), running.get()
        cancellation = current.call.cancellation if current and current.call else Cancellation()
        tasks: list[asyncio.Task[Any]] = []
        done: SimpleQueue[asyncio.Task[Any] | None] = SimpleQueue()

        def start() -> None:
            tasks.append(loop.create_task(_await(awaitable)))
            tasks[0].add_done_callback(done.put)

        wake = partial(done.put, None)
        try:
            loop.call_soon_threadsafe(start)
            cancellation.add_callback(wake)
            if task := done.get():
                return task.result()
            raise cancelled()
        finally:
            cancellation.remove_callback(wake)
            if not (tasks and tasks[0].done()):
                loop.call_soon_threadsafe(lambda: tasks and tasks[0].cancel())

    def stop(self) -> None:
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _running_loop(self) -> "asyncio.AbstractEventLoop":
        if not self._loop:
            started: SimpleQueue[Exception | None] = SimpleQueue()
            threading.Thread(target=self._run, args=(started.put,), name="cellhost-cell-loop", daemon=True).start()
            if error := started.get():
                raise error
        assert self._loop
        return self._loop

    def _run(self, report: Callable[[Exception | None], None]) -> None:
        """Of several threads that start at once, the first makes the loop."""
        import asyncio

        try:
            with self._starting:
                made = None if self._loop else asyncio.new_event_loop()
                self._loop = self._loop or made
        except Exception as error:
            return report(error)
        report(None)
        if made:
            with closing(made):
                made.run_forever()


def _name_of(cell: BaseCell) -> str:
    """A cell may log before `__init__` has set what its name is made from."""
    return getattr(cell, "cell_name", type(cell).__name__.lower())


async def _await(awaitable: Awaitable[Any]) -> Any:
    try:
        return await awaitable
    except SystemExit as stop:  # It would end the shared loop.
        raise RuntimeError(f"The command called exit({stop.code!r}).") from None
