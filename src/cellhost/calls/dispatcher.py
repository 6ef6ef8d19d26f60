"""Takes a call through its stages. A failure at any of them is a result, never an exception."""

import logging
import traceback
import types
from collections.abc import Callable, Generator
from functools import partial

import msgspec
from msgspec.structs import replace

from cellhost.calls.approvals import Approvals
from cellhost.calls.arguments import Arguments, read_arguments
from cellhost.calls.context import ContextGuard
from cellhost.calls.execution import Execution
from cellhost.calls.help import help_for
from cellhost.calls.lookup import await_tool
from cellhost.calls.waiting import Blocking, CallWaiter, OnEventLoop
from cellhost.cell import CommandNotFoundError, clean_command_name
from cellhost.errors import CallError, Result, is_failure
from cellhost.plugins import Plugins
from cellhost.pool.threads import Threads
from cellhost.records.calls import Call
from cellhost.records.cancellation import Cancellation, cancelled
from cellhost.records.results import Progress
from cellhost.records.secrets import Secrets
from cellhost.records.values import to_json
from cellhost.registry.registry import Registry
from cellhost.registry.snapshot import Tool
from cellhost.sandbox.base import RefusedError
from cellhost.sandbox.log import CellLog
from cellhost.schema.tool import HELP
from cellhost.settings.live import LiveSettings
from cellhost.settings.secrets import context_secrets

_CELLS_FAULTS = ("exception", "crashed", "timeout")
_BLOCKING = Blocking()
_log = logging.getLogger("cellhost")


class Dispatcher:
    def __init__(self, registry: Registry, settings: LiveSettings, plugins: Plugins, threads: Threads) -> None:
        self._registry = registry
        self._settings = settings
        self._plugins = plugins
        self._mask = settings.secrets.mask
        self._approvals = Approvals(registry, settings)
        self._context = ContextGuard(registry.authorship)
        self._on_event_loop = OnEventLoop(threads)
        self._has_before = plugins.implements("cellhost_before_call")
        self._after_call = plugins.one_by_one("cellhost_after_call")

    def run(self, call: Call, arguments: Arguments) -> Result:
        try:
            self._dispatch(call, arguments, _BLOCKING).send(None)
        except StopIteration as done:
            result: Result = done.value
        return result

    async def arun(self, call: Call, arguments: Arguments, shared: Cancellation | None) -> Result:
        """`shared` is the caller's token, if it gave one. Cancelling this task must stop this call alone."""
        await _let_others_run()
        try:
            if shared:
                call.cancellation = Cancellation()
                shared.add_callback(call.cancellation.cancel)
            return await self._dispatch(call, arguments, self._on_event_loop)
        except BaseException:
            call.cancellation.cancel()
            raise
        finally:
            if shared:
                shared.remove_callback(call.cancellation.cancel)

    async def _dispatch(self, call: Call, arguments: Arguments, waiter: CallWaiter) -> Result:
        tool = execution = None
        try:
            if call.on_progress:
                call.on_progress = partial(self._tell_progress, call.on_progress)
            if not (tool := self._registry.snapshot.tools.get(call.tool)) or call.allowed_tools is not None:
                tool = await await_tool(self._registry, call, waiter)
            self._prepare(tool, call, arguments)
            if (result := self._answer_early(tool, call)) is None:
                execution = Execution(self._registry, self._approvals, self._context, tool, call, waiter)
                try:
                    result = await execution.run()
                except RefusedError as error:
                    result = await execution.after_refusal(error)
        except Exception as error:
            result = _without_context_secrets(call, self._failure(error))
            if execution and isinstance(error, CallError) and error.error_type in _CELLS_FAULTS:
                _log_fault(execution.tool, call, result)
        except BaseException:
            self._finish(tool, call, cancelled().result)
            raise
        return self._finish(execution.tool if execution else tool, call, result)

    def _prepare(self, tool: Tool, call: Call, given: Arguments) -> None:
        """Settle the call's command and arguments."""
        arguments = read_arguments(given, self._settings.current.limits)
        for name in tool.reserved_names:
            arguments.pop(name, None)
        call.command = command = self._choose_command(tool, arguments)
        if tool.info.unavailable and command != HELP:
            raise CallError("denied", tool.info.unavailable)
        call.arguments = tool.checker(command).checked(arguments) if command in tool.commands else arguments

    def _choose_command(self, tool: Tool, arguments: dict[str, object]) -> str:
        selector = tool.info.selector
        named = arguments.pop(selector, None) if selector else None
        if named is None or named == "":
            if len(tool.commands) == 1:
                return next(iter(tool.commands))
            named = self._plugins.hook.cellhost_infer_command(
                spec=tool.info.spec, arguments=arguments, selector=selector
            )
            if named is None:
                raise CallError("invalid_arguments", f"Set `{selector}` to one of: {', '.join(tool.commands)}.")
        name = clean_command_name(str(named))
        if name not in tool.commands and name != HELP:
            raise CommandNotFoundError(name, tool.info.name, tuple(tool.commands))
        return name

    def _answer_early(self, tool: Tool, call: Call) -> Result | None:
        result: Result | None = self._plugins.hook.cellhost_before_call(call=call) if self._has_before else None
        if result is None and call.command not in tool.commands:
            return dict(msgspec.json.decode(to_json(help_for(tool.info, call.arguments.get("topic")))))
        return result

    def _tell_progress(self, listener: Callable[[Progress], object], progress: Progress) -> None:
        listener(replace(progress, message=self._mask(progress.message)))

    def _failure(self, error: Exception) -> Result:
        if not isinstance(error, CallError):
            _log.error("A call failed outside its cell\n%s", self._mask("".join(traceback.format_exception(error))))
            error = CallError("exception", self._plugins.blame(error))
        return self._mask(error.result)

    def _finish(self, tool: Tool | None, call: Call, result: Result) -> Result:
        if tool and tool.info.load_error:
            result = result | {"load_error": tool.info.load_error}
        result = self._mask(_without_context_secrets(call, result) if call.platform_context else result)
        for hook in self._after_call:
            try:
                replacement = hook(call=call, result=result)
            except Exception as error:  # The hook may be there to redact, so the result can't go on as it is.
                replacement = self._failure(error)
            result = result if replacement is None else replacement
        return result


def _without_context_secrets(call: Call, result: Result) -> Result:
    """Only a failure loses them. A command that succeeds may be there to hand one on."""
    return Secrets(*context_secrets(call.platform_context or {})).mask(result) if is_failure(result) else result


def _log_fault(tool: Tool, call: Call, failure: Result) -> None:
    text = f"{call.tool}.{call.command} failed ({failure['error_type']}): {failure['error']}"
    CellLog(call.tool, tool.info.policy.log_file).write(
        logging.ERROR, f"{text}\n{failure.get('traceback', '')}".strip()
    )


@types.coroutine
def _let_others_run() -> Generator[None, None, None]:
    """`asyncio.sleep(0)`, so that a run of calls which all answer at once can't starve the loop."""
    yield
