"""One run: ask the model, make its calls, and again until it has an answer."""

import logging
import time
from collections.abc import Callable
from functools import partial
from inspect import iscoroutine
from typing import Any

from msgspec.structs import replace

from cellhost.agent import prompt as prompts
from cellhost.agent.account import Account
from cellhost.agent.adapting import SAVED_MEDIA_PREFIX, Adapter
from cellhost.agent.answers import AnswerTool
from cellhost.agent.batch import NOT_BEGUN, Batch
from cellhost.agent.budget import ContextBudget
from cellhost.agent.calls import RequestedCall, read_calls
from cellhost.agent.catalog import Catalog
from cellhost.agent.conversations import StoredTurn
from cellhost.agent.events import (
    CallFinished,
    CallProgress,
    Emit,
    Notice,
    ReasoningDelta,
    RunResult,
    StopReason,
    TextDelta,
    ToolsChanged,
)
from cellhost.agent.given_history import GivenTurn
from cellhost.agent.history import History, Step
from cellhost.agent.hosts import RunningLoop
from cellhost.agent.requests import Requester
from cellhost.agent.results import cut_text, result_message
from cellhost.agent.shrinking import Shrinker
from cellhost.errors import CallError, Result
from cellhost.models.base import Model, ModelError, ModelResponse
from cellhost.models.failures import is_overflow
from cellhost.models.messages import Message
from cellhost.models.waiting import RunCancelledError, Waiter
from cellhost.records.approvals import Answer, Approval
from cellhost.records.models import ModelExchange
from cellhost.schema.addressing import address, tool_for
from cellhost.toolkit.saved_files import SavedFiles

_MAX_BAD_REPLIES = 3
_NOT_ALONE = CallError("invalid_arguments", "Give the answer alone, once you have seen your other calls' results.")
_log = logging.getLogger("cellhost")


class Run:
    """Plain blocking code. The loop's four forms differ only in the thread that runs it and where events go.

    `agent` is a copy of the loop for this run alone, which its calls get as their `parent`.
    """

    def __init__(
        self,
        agent: RunningLoop,
        turn: StoredTurn | GivenTurn,
        session_id: str | None,
        call_options: dict[str, Any],
        answer_tool: AnswerTool | None,
        model: Model,
        account: Account,
        newest_catalog: Callable[[], Catalog],
        check_tools: Callable[[], list[str]],
    ) -> None:
        self.waiter = Waiter()
        self.cancellation = self.waiter.cancellation
        self._agent = agent
        self._host = agent.host
        self._turn = turn
        self._session_id = session_id
        self._call_options: dict[str, Any] = call_options | {"allowed_tools": agent.tools, "parent": agent}
        self._answer_tool = answer_tool
        self._model = model
        self._account = account
        self._newest_catalog = newest_catalog
        self._check_tools = check_tools
        self._budget = ContextBudget.of(agent.settings)
        self._catalog = newest_catalog()
        self._files = SavedFiles(self._host.settings, self._call_options["session_id"], agent.run_id)
        self._adapter = Adapter(self._model, agent.settings.media, self._files, self._tell)
        self._requester = Requester(self._model, self._adapter, self._account, self.waiter, self._tell, self._report)
        self._emit: Emit = lambda event: None
        self._history = History()
        self._recent_tools: list[str] = []
        self._skills: str | None = None
        self._response: ModelResponse | None = None
        self._text = self._request_text = ""
        self._output: Any = None
        self._steps = self._bad_replies = 0
        self._bad_reply_reason: StopReason = "broken_calls"
        self._calls: list[CallFinished] = []
        self._notices: list[str] = []

    def run(self, emit: Emit | None, stream: bool) -> RunResult:
        self._emit = emit or self._emit
        try:
            reason = self._take_steps(self._agent.request_options.get("stream"), stream)
        except BaseException as error:
            if isinstance(error, ModelError):
                error.usage, error.args = self._account.usage, (self._host.secrets.mask(str(error)),)
            self.cancellation.cancel()
            raise
        finally:
            self.waiter.close()
            if self._calls and not (self._call_options["session_id"] or self._agent.depth):
                self._files.delete(but_for=SAVED_MEDIA_PREFIX)  # The answer may have told the user of those.
        result = RunResult(
            text=self._text,
            stop_reason=reason,
            steps=self._steps,
            usage=self._account.usage,
            calls=tuple(self._calls),
            session_id=self._session_id,
            notices=tuple(self._notices),
        )
        return result.with_details(self._output, self._turn.whole)

    def _take_steps(self, forced: bool | None, stream: bool) -> StopReason:
        forced = self._agent.settings.options.get("stream") if forced is None else forced
        for doubt in self._check_tools():
            self._tell(doubt)
        self._history = history = self._turn.load(self._model.origin, self._budget.history_tokens)
        self._recent_tools = list(history.tools_called.values())
        self._request_text = history.messages[-1].text
        summarize = partial(self._ask_aside, bool(forced))
        shrinker = Shrinker(
            history, self._budget.history_tokens, self._files, summarize, self._turn.keep_summary, self._emit
        )
        try:
            while not (reason := self._limit_reached()):
                if not shrinker.fit_budget() and (reason := self._step(stream if forced is None else forced, shrinker)):
                    break
        except RunCancelledError:
            self._text = self._response.text if self._response else ""
            if self._text:
                self._record(Message("assistant", self._text, time=time.time(), origin=self._model.origin))
            return "cancelled"
        return reason

    def _limit_reached(self) -> StopReason | None:
        if self.cancellation.cancelled:
            return "cancelled"
        if self._bad_replies >= _MAX_BAD_REPLIES:
            return self._bad_reply_reason
        if self._account.is_used_up:
            return "max_total_tokens"
        return "max_steps" if self._steps >= self._agent.settings.max_steps else None

    def _step(self, stream: bool, shrinker: Shrinker) -> StopReason | None:
        self._follow_registry()
        tools = self._catalog.offer(reversed(self._recent_tools), self._request_text)
        tools = (*tools, self._answer_tool.definition) if self._answer_tool else tools
        try:
            response = self._requester.ask(self._system(), self._history.messages, tools, stream, self._new_response)
        except ModelError as error:
            self._response = None
            if is_overflow(error) and self._make_room(error, shrinker):
                return None
            raise
        shrinker.keep_summary()
        self._steps += 1
        self._text, self._response = response.text, None
        calls = read_calls(response, self._history.tools_called, self._host.settings.limits)
        reply = Message(
            "assistant",
            self._text or (None if calls else ""),
            tuple(call.entry for call in calls),
            time=time.time(),
            origin=self._model.origin,
            native=response.native,
        )
        if self._answer_tool and (not calls or self._answer_tool.name in [call.tool for call in calls]):
            return self._take_answer(self._answer_tool, response, reply, calls)
        if calls:
            self._run_calls(reply, calls)
            return None
        self._record(reply)
        return _stop_reason(response)

    def _make_room(self, error: ModelError, shrinker: Shrinker) -> bool:
        """A 413 counts bytes, which are mostly media's. Any other overflow counts tokens."""
        omit_media = partial(self._adapter.omit_older_media, self._history.messages, str(error))
        ways: list[Callable[[], bool]] = [shrinker.halve, omit_media]
        return any(way() for way in (reversed(ways) if error.status == 413 else ways))

    def _take_answer(
        self, tool: AnswerTool, response: ModelResponse, reply: Message, calls: list[RequestedCall]
    ) -> StopReason | None:
        if not calls and response.ending != "done":
            self._record(reply)
            return _stop_reason(response)
        try:
            if len(calls) > 1:
                raise _NOT_ALONE
            if calls and calls[0].refusal:
                raise CallError("invalid_arguments", calls[0].refusal["error"])
            self._output, self._text = tool.from_arguments(calls[0].arguments) if calls else tool.from_text(reply.text)
        except CallError as fault:
            if calls:
                calls = [call._replace(refusal=fault.result) if call.tool == tool.name else call for call in calls]
                self._run_calls(reply, calls)
            else:
                self._bad_replies += 1
                self._record(reply)
                if self._bad_replies < _MAX_BAD_REPLIES:
                    self._record(Message("user", f"{fault} {tool.instruction}", time=time.time()))
            self._bad_reply_reason = "invalid_output"
            return None
        # As text it needs no result, and means the same to a later run that has no such tool.
        self._record(replace(reply, content=self._text, calls=(), native=None) if calls else reply)
        return "done"

    def _record(self, *messages: Message) -> None:
        self._history.add(Step(messages, position=self._turn.add(messages)))

    def _new_response(self) -> ModelResponse:
        stop = self.cancellation
        self._response = ModelResponse(
            lambda text: stop.cancelled or self._emit(TextDelta(text)),
            lambda text: stop.cancelled or self._emit(ReasoningDelta(text)),
        )
        return self._response

    def _ask_aside(self, stream: bool, instructions: str, text: str) -> str:
        """A request that is no part of the conversation."""
        silent = partial(ModelResponse, len, len)
        response = self._requester.ask(instructions, [Message("user", text)], (), stream, silent)
        return "" if response.ending == "content_filter" else response.text

    def _tell(self, text: str) -> None:
        _log.warning("%s", text := self._host.secrets.mask(text))
        self._notices.append(text)
        self._emit(Notice(text))

    def _report(self, exchange: ModelExchange) -> None:
        self._host.notify_model_replied(replace(exchange, session_id=self._call_options["session_id"]))

    def _follow_registry(self) -> None:
        before, self._catalog = self._catalog, self._newest_catalog()
        if self._catalog is not before:
            old, new = before.tools, self._catalog.tools
            added = tuple(name for name in new if name not in old)
            updated = tuple(name for name in new if name in old and new[name] is not old[name])
            removed = tuple(name for name in old if name not in new)
            self._recent_tools += added + updated
            if added or updated or removed:
                self._emit(ToolsChanged(self._catalog.version, added, updated, removed))

    def _system(self) -> str:
        agent, tools = self._agent, self._catalog.tools
        if self._skills is None:
            self._skills = self._list_skills()
        own = agent.system_prompt
        if own is None:
            own = prompts.default_prompt(tools, agent.tools is None, self._host.settings.sandbox.timeout)
        given = self._turn.instructions if isinstance(self._turn, GivenTurn) else ()
        answering = self._answer_tool.instruction if self._answer_tool else ""
        return "\n\n".join(filter(None, [own, *given, self._skills, answering]))

    def _list_skills(self) -> str:
        lister, reader = (tool_for(self._catalog.tools, prompts.SKILLS_CELL, name) for name in ("list", "get_info"))
        if not (lister and reader):
            return ""
        # The user asked for no such call, so they aren't asked to approve it.
        listing = self._host.call(
            *address(self._catalog.tools, lister.name, "list"), approve=lambda approval: False, **self._call_options
        )
        skills = listing.get("skills", [])
        total, reading = listing.get("total", len(skills)), prompts.how_to_call(reader, "get_info", ",")
        return prompts.skills_section(skills, total, self._budget.skill_chars, lister.name, reading)

    def _run_calls(self, reply: Message, calls: list[RequestedCall]) -> None:
        turn, position, store = self._turn, None, None
        if isinstance(turn, StoredTurn):
            position = turn.add([reply, *(self._describe(call.id, NOT_BEGUN) for call in calls)])
            store = turn.replace_result
        self._recent_tools += [call.tool for call in calls]
        outcomes = Batch(calls, self._perform, self._describe, store, self._emit).run(self._catalog.cells, self.waiter)
        self._calls += [finished for finished, _ in outcomes]
        messages = [reply, *(message for _, message in outcomes)]
        self._history.add(Step(messages, position=position or turn.add(messages)))
        is_broken = any(call.refusal for call in calls)
        if is_broken or self._bad_reply_reason == "broken_calls":
            self._bad_replies = self._bad_replies + 1 if is_broken else 0
        called = (self._catalog.cells.get(call.tool) for call in calls)
        if any(cell and cell.spec.name == "skill_installer" for cell in called):
            self._skills = None

    def _perform(self, call: RequestedCall, on_start: Callable[[], None]) -> Result:
        if call.tool == self._catalog.finder:
            found = self._catalog.find(call.arguments)
            self._recent_tools += [tool["name"] for tool in reversed(found.get("tools", ()))]
            return found
        return self._host.call(
            call.tool,
            call.arguments,
            on_progress=lambda told: self._emit(CallProgress(call.id, call.tool, told.message, told.done, told.total)),
            on_start=on_start,
            approve=self._approve,
            cancellation=self.cancellation,
            **self._call_options,
        )

    def _describe(self, call_id: str, result: Result) -> Message:
        shorten = partial(cut_text, limit=self._budget.result_chars, files=self._files)
        return result_message(call_id, result, self._model.origin, shorten)

    def _approve(self, approval: Approval) -> Answer | None:
        answer: Any = self._agent.approve(approval) if self._agent.approve else None
        try:
            given: Answer | None = (
                self.waiter.run_async(answer, self.waiter.event_loop) if iscoroutine(answer) else answer
            )
        except RunCancelledError:
            return False
        return given


def _stop_reason(response: ModelResponse) -> StopReason:
    return "done" if response.ending == "failed" else response.ending
