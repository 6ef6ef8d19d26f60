"""Runs a checked call: approval, the cell's queue and, after a sandbox's refusal, a grant and a new attempt."""

from functools import partial

from msgspec.structs import replace

from cellhost.calls.approvals import Approvals, changed_meanwhile, is_same_code
from cellhost.calls.context import ContextGuard
from cellhost.calls.lookup import find_tool
from cellhost.calls.waiting import CallWaiter
from cellhost.cell import CommandNotFoundError
from cellhost.errors import CallError, Result
from cellhost.records.approvals import Approval
from cellhost.records.calls import Call
from cellhost.records.cancellation import cancelled
from cellhost.records.policies import Grant
from cellhost.registry.registry import Registry
from cellhost.registry.snapshot import Tool
from cellhost.sandbox.base import RefusedError
from cellhost.settings.grants import as_declared, combined, in_words

_MAX_QUESTIONS = 5


class Execution:
    """It follows reloads to the newest version of its tool, until a person is asked. From then on the code is fixed."""

    _asked = False
    _approved = False

    def __init__(
        self,
        registry: Registry,
        approvals: Approvals,
        context: ContextGuard,
        tool: Tool,
        call: Call,
        waiter: CallWaiter,
    ) -> None:
        self.tool = tool
        self._registry = registry
        self._context = context
        self._approvals = approvals
        self._call = call
        self._waiter = waiter

    async def run(self) -> Result:
        call = self._call
        while True:
            if not self._approved and (approval := self._approvals.needed(self.tool, call)):
                await self._waiter.step(call, partial(call.require_approval, approval))
                self._asked = self._approved = True
            if call.platform_context and self._context.must_ask(self.tool, call):
                await self._waiter.step(call, partial(self._context.ask, self.tool, call))
            if call.on_start and not call.cancellation.cancelled:
                call.on_start()
            sent = self._as_sent() if call.platform_context else call
            if (result := await self._waiter.result(self.tool.runner(sent))) is not None:
                return result if sent is call else result | self._context.note(self.tool, call)
            self._follow_reload()

    async def after_refusal(self, error: RefusedError) -> Result:
        """The command has run up to its refusal, so it runs again only when a person says so."""
        granted = once = Grant()
        for _ in range(_MAX_QUESTIONS):
            try:
                grant, remember = await self._ask_for_grant(error, granted)
                granted = combined(granted, grant)
                if remember:
                    await self._waiter.step(self._call, partial(self._remember, grant))
                else:
                    once = combined(once, grant)
                if once == Grant():
                    return await self.run()
                return await self._waiter.step(self._call, partial(self._run_once_with, once))
            except RefusedError as next_error:
                error = next_error
            except CallError as failure:
                raise cancelled() if self._call.cancellation.cancelled else failure from None
        raise error

    def _as_sent(self) -> Call:
        """The call as this revision's worker may see it."""
        call = self._call
        return replace(call, platform_context=None) if self._context.withholds(self.tool, call) else call

    def _follow_reload(self) -> None:
        call, tool = self._call, find_tool(self._registry, self._call)
        if self._asked and not is_same_code(self.tool.info.source, tool.info.source):
            raise changed_meanwhile(call.tool)
        if tool.info.unavailable:
            raise CallError("denied", tool.info.unavailable)
        if call.command not in tool.commands:
            raise CommandNotFoundError(call.command, call.tool, tuple(tool.commands))
        self.tool, call.arguments = tool, tool.checker(call.command).checked(call.arguments)

    async def _ask_for_grant(self, error: RefusedError, granted: Grant) -> tuple[Grant, bool]:
        """What a person has allowed, and whether for good."""
        call, cell = self._call, self.tool.info
        wanted = as_declared(error.wanted, cell.spec.needs)
        remedy = self._registry.remedy(cell.source, wanted, granted) if cell.confined else None
        if remedy is None:
            raise CallError("exception", str(error), **error.details)
        denial = CallError("denied", f"{str(error).rstrip('.')}. {remedy.advice}", **error.details)
        if remedy.grant is None:
            raise denial
        approval = Approval(
            kind="grant",
            question=f"{cell.source.origin} was refused {in_words(remedy.grant)}. Allow it, and run the call again?",
            remedy=remedy.advice,
            can_remember=not cell.load_error,  # The right would go to a newer edit than the one that asks for it.
        )
        if not (answer := await self._waiter.step(call, partial(call.host.ask, approval, call))):
            raise denial
        call.cancellation.raise_if_cancelled()
        self._asked = True
        self._follow_reload()
        return remedy.grant, answer == "always" and approval.can_remember

    def _remember(self, grant: Grant) -> None:
        """The settings grant by name, so the name must still stand for the code that asked, on the disk too."""
        shown = self.tool.info.source
        self._call.host.reload(shown.paths)
        if not any(is_same_code(shown, source) for source in self._registry.sources()):
            raise changed_meanwhile(self._call.tool)
        self._call.host.grant(shown.name, grant, remember=True)

    def _run_once_with(self, grant: Grant) -> Result:
        """In a worker of its own, so that no other call has the right."""
        cell, sent = self.tool.info, self._as_sent()
        loaded = self._registry.load_with(cell.source, grant)
        try:
            for tool in loaded.tools:
                if tool.info.name == cell.name and (result := tool.runner(sent).join_and_run()) is not None:
                    return result if sent is self._call else result | self._context.note(self.tool, self._call)
            raise CallError("crashed", " ".join(["The cell didn't load again.", *map(str, loaded.errors)]))
        finally:
            loaded.retire()
