"""Takes a call through its stages. A failure at any of them is a result, never an exception."""

import contextvars
import logging
import types
from collections.abc import Callable, Generator
from concurrent.futures import Executor
from itertools import islice
from typing import TypeVar

import msgspec

from cellhost.calls.arguments import Arguments, read_arguments
from cellhost.calls.help import help_for
from cellhost.calls.refusal import after_refusal
from cellhost.cell import CommandNotFoundError, clean_command_name
from cellhost.errors import CallError, Result, did_you_mean, shorten
from cellhost.plugins import Plugins
from cellhost.pool.runners import Turn
from cellhost.records.calls import Approval, Call, Cancellation, cancelled
from cellhost.records.values import to_json
from cellhost.registry.registry import Registry
from cellhost.registry.snapshot import Snapshot, Tool
from cellhost.sandbox.base import RefusedError
from cellhost.schema.tool import HELP
from cellhost.settings.live import LiveSettings
from cellhost.settings.naming import needs_approval

_Value = TypeVar("_Value")
_CONNECT_SECONDS = 10
_log = logging.getLogger("cellhost")


class Dispatcher:
    def __init__(self, registry: Registry, settings: LiveSettings, plugins: Plugins, threads: Executor) -> None:
        self._registry = registry
        self._settings = settings
        self._plugins = plugins
        self._threads = threads
        self._has_before = plugins.implements("cellhost_before_call")
        self._has_after = plugins.implements("cellhost_after_call")

    def run(self, call: Call, arguments: Arguments) -> Result:
        tool = None
        try:
            if self._registry.pending and self._registry.may_bring(call.tool):
                self._registry.wait_for_sources(_CONNECT_SECONDS, call.tool)
            tool = self._prepare(call, arguments)
            result = self._answer_early(tool, call)
            if result is None:
                result = self._approve_and_run(tool, call)
        except Exception as error:
            result = self._failure(error)
        except BaseException:
            self._finish(tool, call, cancelled().result)
            raise
        return self._finish(tool, call, result)

    async def arun(self, call: Call, arguments: Arguments) -> Result:
        await _let_others_run()
        tool = None
        try:
            if self._registry.pending and self._registry.may_bring(call.tool):
                await self._in_thread(call, self._registry.wait_for_sources, _CONNECT_SECONDS, call.tool)
            tool = self._prepare(call, arguments)
            result = self._answer_early(tool, call)
            if result is None:
                result = await self._arun_command(tool, call)
        except Exception as error:
            result = self._failure(error)
        except BaseException:
            self._finish(tool, call, cancelled().result)
            raise
        return self._finish(tool, call, result)

    async def _arun_command(self, tool: Tool, call: Call) -> Result:
        # Cancelling this task must stop this call alone, though its caller's token may be shared.
        shared, call.cancellation = call.cancellation, Cancellation()
        shared.add_callback(call.cancellation.cancel)
        try:
            if self._needs_approval(tool, call):
                return await self._in_thread(call, self._approve_and_run, tool, call)
            turn = self._enter(tool, call)
            return turn.run() if turn.answers_at_once() else await self._in_thread(call, self._run, tool, call, turn)
        finally:
            shared.remove_callback(call.cancellation.cancel)

    def _prepare(self, call: Call, given: Arguments) -> Tool:
        """Find the tool, and settle the call's command and arguments."""
        tool = self._find(call)
        arguments = read_arguments(given, self._settings.current.limits)
        for name in tool.reserved_names:
            arguments.pop(name, None)
        call.command = command = self._choose_command(tool, arguments)
        if tool.info.unavailable and command != HELP:
            raise CallError("denied", tool.info.unavailable)
        call.arguments = tool.checker(command).checked(arguments) if command in tool.commands else arguments
        return tool

    def _find(self, call: Call) -> Tool:
        snapshot = self._registry.snapshot
        allowed = call.allowed_tools
        if tool := snapshot.tools.get(call.tool):
            if allowed is None or call.tool in allowed:
                return tool
            raise CallError("denied", f"{call.tool} is not among the tools allowed here.")
        raise CallError("unknown_tool", self._why_missing(snapshot, call))

    def _why_missing(self, snapshot: Snapshot, call: Call) -> str:
        """It tells nothing of the tools that the caller may not use."""
        if snapshot.closed:
            return "The host is closed."
        name, allowed = shorten(str(call.tool)), call.allowed_tools
        if allowed is None or call.tool in allowed:
            if failure := snapshot.failure_of(call.tool):
                return f"{name} didn't load: {failure}"
            if self._registry.is_switched_off(call.tool):
                return f"{name} is switched off in settings.yaml."
        names = [other for other in snapshot.tools if allowed is None or other in allowed]
        message = f"There is no tool {name!r}.{did_you_mean(name, names)}"
        if snapshot.failures and allowed is None:  # A file's name needn't be its tool's.
            message += " It may be in a source that didn't load: " + " ".join(
                shorten(str(error), 300) for error in islice(snapshot.failures.values(), 3)
            )
        return message

    def _choose_command(self, tool: Tool, arguments: dict[str, object]) -> str:
        named = None if tool.takes_command else arguments.pop("command", None)
        if named is None or named == "":
            if len(tool.commands) == 1:
                return next(iter(tool.commands))
            named = self._plugins.hook.cellhost_infer_command(spec=tool.info.spec, arguments=arguments)
            if named is None:
                raise CallError("invalid_arguments", f"Set `command` to one of: {', '.join(tool.commands)}.")
        name = clean_command_name(str(named))
        if name not in tool.commands and name != HELP:
            raise CommandNotFoundError(name, tool.info.name, tuple(tool.commands))
        return name

    def _answer_early(self, tool: Tool, call: Call) -> Result | None:
        result: Result | None = self._plugins.hook.cellhost_before_call(call=call) if self._has_before else None
        if result is None and call.command not in tool.commands:
            return dict(msgspec.json.decode(to_json(help_for(tool.info, call.arguments.get("topic")))))
        return result

    def _needs_approval(self, tool: Tool, call: Call) -> bool:
        return needs_approval(tool.info, tool.commands[call.command], self._settings.current)

    def _approve_and_run(self, tool: Tool, call: Call) -> Result:
        if self._needs_approval(tool, call):
            name = f"{call.tool}.{call.command}"
            question = f"Run {name} with {to_json(call.arguments).decode()}?"
            remedy = f"The user can run it at a terminal with `cellhost call {name}`."
            call.require_approval(Approval(kind="command", question=question, remedy=remedy))
        return self._run(tool, call, self._enter(tool, call))

    def _run(self, tool: Tool, call: Call, turn: Turn) -> Result:
        try:
            return turn.run()
        except RefusedError as error:
            return after_refusal(self._registry, tool.info, call, error, lambda: self._enter(tool, call).run())

    def _enter(self, tool: Tool, call: Call) -> Turn:
        """Join the cell's queue. If a reload has just retired this version, join its successor's."""
        while (turn := tool.runner.enter(call)) is None:
            tool = self._find(call)
            if call.command not in tool.commands:
                raise CommandNotFoundError(call.command, call.tool, tuple(tool.commands))
            call.arguments = tool.checker(call.command).checked(call.arguments)
        return turn

    async def _in_thread(self, call: Call, work: Callable[..., _Value], *arguments: object) -> _Value:
        import asyncio

        future = asyncio.wrap_future(self._threads.submit(contextvars.copy_context().run, work, *arguments))
        try:
            # `wait` leaves the work uncancelled. Dropped before it began, it would never give up its turn.
            await asyncio.wait([future])
            return future.result()
        except asyncio.CancelledError:
            future.add_done_callback(lambda done: done.exception())
            call.cancellation.cancel()
            raise

    def _failure(self, error: Exception) -> Result:
        if not isinstance(error, CallError):
            _log.error("A call failed outside its cell", exc_info=error)
            error = CallError("exception", self._plugins.blame(error))
        return error.result

    def _finish(self, tool: Tool | None, call: Call, result: Result) -> Result:
        tool = tool or self._registry.snapshot.tools.get(call.tool)
        if tool and tool.info.load_error:
            result = result | {"load_error": tool.info.load_error}
        if self._has_after:
            try:
                replacement: Result | None = self._plugins.hook.cellhost_after_call(call=call, result=result)
            except Exception as error:  # The hook may be there to redact, so the result can't go out as it is.
                return self._failure(error)
            return result if replacement is None else replacement
        return result


@types.coroutine
def _let_others_run() -> Generator[None, None, None]:
    """`asyncio.sleep(0)`, so that a run of calls which all answer at once can't starve the loop."""
    yield
