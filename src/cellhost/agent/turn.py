"""One run: ask the model, make its calls, and again until it has an answer."""

from collections.abc import Mapping, Sequence
from functools import partial
from inspect import iscoroutine
from time import perf_counter
from typing import TYPE_CHECKING, Any

from cellhost.agent import prompt as prompts
from cellhost.agent.account import Account
from cellhost.agent.batch import Batch
from cellhost.agent.calls import Wanted, assistant_message, read_calls
from cellhost.agent.events import CallFinished, CallProgress, Emit, RunResult, StopReason, TextDelta, ToolsChanged
from cellhost.agent.failures import ModelError
from cellhost.agent.history import BYTES_PER_TOKEN, History, Step
from cellhost.agent.replies import Reply
from cellhost.agent.results import result_text
from cellhost.errors import Result
from cellhost.models import waiting
from cellhost.records.calls import Answer, Approval
from cellhost.records.models import ModelExchange, Usage
from cellhost.records.values import to_json

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from cellhost.agent.loop import AgentLoop

Prompt = str | Sequence[Mapping[str, Any]]
"""Text, or chat-completions content parts."""

_MAX_BROKEN_REPLIES = 3
_ENDINGS: dict[str | None, StopReason] = {"length": "length", "content_filter": "content_filter"}


class Turn:
    """Plain blocking code. The loop's four forms differ only in the thread that runs it and where events go."""

    def __init__(
        self, agent: "AgentLoop", prompt: Prompt, session_id: str | None, platform_context: Mapping[str, Any] | None
    ) -> None:
        self.helper = waiting.Waiter()
        self.cancellation = self.helper.cancellation
        self.event_loop: AbstractEventLoop | None = None
        """The caller's, for an async approver."""
        self.client_loop = agent._client_loop
        """Where an async client's requests go, if the run has an event loop that it doesn't block."""
        self._agent = agent
        self._as_parent: AgentLoop | None = None
        self._host = agent.host
        self._session_id = session_id
        # A sub-agent keeps no history, but its calls still belong to its caller's session.
        caller = agent._caller
        self._call_session_id = caller.session_id if caller and session_id is None else session_id
        self._platform_context = caller.platform_context if caller and platform_context is None else platform_context
        self._prompt = Step(to_json({"role": "user", "content": prompt}), is_prompt=True)
        self._words = prompt if isinstance(prompt, str) else " ".join(part.get("text", "") for part in prompt)
        self._recorder = (
            None if session_id is None else agent.conversations.recorder(session_id, self._prompt, self._words)
        )
        self._catalog = agent._catalog()
        self._budget = agent.settings.max_history_tokens * BYTES_PER_TOKEN
        self._history = History(self._budget)
        self._recent_tools: list[str] = []
        self._skills: str | None = None
        self._emit: Emit = lambda event: None
        self._text = ""
        self._steps = self._broken_replies = 0
        self._account = Account(agent.settings.max_total_tokens, agent._account)
        self._calls: list[CallFinished] = []

    def run(self, emit: Emit | None, stream: bool) -> RunResult:
        self._emit = emit or self._emit
        if self._session_id is not None:
            self._history = self._agent.conversations.history(self._session_id, self._budget)
            self._recent_tools = list(self._history.calls.values())
        self._history.add(self._prompt)
        try:
            while not (reason := self._limit_reached() or self._step(stream)):
                pass
        except BaseException:
            self.cancellation.cancel()
            raise
        finally:
            self.helper.close()
        return RunResult(
            text=self._text,
            stop_reason=reason,
            steps=self._steps,
            usage=self._account.usage,
            calls=tuple(self._calls),
            session_id=self._session_id,
        )

    def _limit_reached(self) -> StopReason | None:
        if self.cancellation.cancelled:
            return "cancelled"
        if self._broken_replies >= _MAX_BROKEN_REPLIES:
            return "broken_calls"
        if self._account.is_used_up:
            return "max_total_tokens"
        return "max_steps" if self._steps >= self._agent.settings.max_steps else None

    def _step(self, stream: bool) -> StopReason | None:
        self._follow_registry()
        reply = Reply(lambda text: self.cancellation.cancelled or self._emit(TextDelta(text)))
        try:
            self._ask(reply, stream)
        except waiting.RunCancelledError:
            self._text = reply.text
            if self._recorder and self._text:
                self._recorder.add(Step(to_json({"role": "assistant", "content": self._text})))
            return "cancelled"
        except ModelError as error:
            if error.is_overflow and self._history.shrink():
                return None
            raise
        self._steps += 1
        self._text = reply.text
        calls = read_calls(reply, self._history.calls, self._host.settings.limits)
        message = assistant_message(reply, calls)
        if calls:
            self._run_calls(message, calls)
            return None
        if self._recorder:
            self._recorder.add(Step(message))
        return _ENDINGS.get(reply.finish_reason, "done")

    def _follow_registry(self) -> None:
        before, self._catalog = self._catalog, self._agent._catalog()
        if self._catalog is not before:
            old, new = before.tools, self._catalog.tools
            added = tuple(name for name in new if name not in old)
            updated = tuple(name for name in new if name in old and new[name] is not old[name])
            removed = tuple(name for name in old if name not in new)
            self._recent_tools += added + updated
            if added or updated or removed:
                self._emit(ToolsChanged(self._catalog.snapshot.version, added, updated, removed))

    def _ask(self, reply: Reply, stream: bool) -> None:
        form, endpoint = self._agent._form, self._agent._endpoint
        stream = stream if form.stream is None else form.stream
        messages = self._history.messages()
        tools = self._catalog.offer(reversed(self._recent_tools), self._words)
        body = form.fill(self._system_message() + messages, tools, stream)
        started, error_type = perf_counter(), None
        try:
            endpoint.send(form, body, stream, reply, self.helper, self.client_loop)
        except BaseException as error:
            error_type = error.cause if isinstance(error, ModelError) else type(error).__name__
            raise
        finally:
            exchange = ModelExchange(
                model=form.model,
                base_url=endpoint.address,
                session_id=self._call_session_id,
                seconds=perf_counter() - started,
                response_id=reply.id,
                response_model=reply.model,
                finish_reason=reply.finish_reason,
                input_tokens=reply.usage.input_tokens if reply.usage else None,
                output_tokens=reply.usage.output_tokens if reply.usage else None,
                error_type=error_type,
            )
            self._host.notify_model_replied(exchange)
        usage = reply.usage or Usage()
        # A server that counts nothing mustn't lift the limit.
        self._account.charge(usage, usage.total_tokens or (len(body) + len(reply.text)) // BYTES_PER_TOKEN)

    def _system_message(self) -> list[bytes]:
        agent, tools = self._agent, self._catalog.tools
        if self._skills is None:
            self._skills = self._list_skills() if prompts.SKILLS_TOOL in tools else ""
        own = agent.system_prompt
        if own is None:
            own = prompts.default_prompt(tools, agent.tools is None, self._host.settings.sandbox.timeout)
        text = "\n\n".join(filter(None, [own, self._skills, prompts.TRIMMED if self._history.is_trimmed else ""]))
        return [to_json({"role": "system", "content": text})] if text else []

    def _list_skills(self) -> str:
        # The user asked for no such call, so they aren't asked to approve it.
        listing = self._host.call(
            prompts.SKILLS_TOOL,
            {"command": "list"},
            session_id=self._call_session_id,
            platform_context=self._platform_context,
            allowed_tools=self._agent.tools,
            approve=lambda approval: False,
        )
        skills = listing.get("skills", [])
        return prompts.skills_section(skills, listing.get("total", len(skills)))

    def _run_calls(self, message: bytes, calls: list[Wanted]) -> None:
        self._as_parent = self._as_parent or self._agent._as_parent(self._account, self.client_loop)
        batch = Batch(message, calls, self._perform, self._describe, self._emit)
        names = {call.id: call.tool for call in calls}
        if self._recorder:
            batch.on_change = partial(self._recorder.amend, self._recorder.add(Step(batch.messages), names))
        self._recent_tools += names.values()
        self._calls += batch.run(self._catalog.snapshot, self.helper)
        self._history.add(Step(batch.messages))
        self._history.calls |= names
        self._broken_replies = self._broken_replies + 1 if any(call.refusal for call in calls) else 0
        if "skill_installer" in names.values():
            self._skills = None

    def _perform(self, call: Wanted) -> Result:
        if call.tool == self._catalog.finder:
            found = self._catalog.find(call.arguments)
            self._recent_tools += [tool["name"] for tool in reversed(found.get("tools", ()))]
            return found
        return self._host.call(
            call.tool,
            call.arguments,
            session_id=self._call_session_id,
            platform_context=self._platform_context,
            allowed_tools=self._agent.tools,
            on_progress=lambda told: self._emit(CallProgress(call.id, call.tool, told.message, told.done, told.total)),
            approve=self._approve,
            cancellation=self.cancellation,
            parent=self._as_parent,
        )

    def _describe(self, result: Result) -> str:
        return result_text(result, self._agent.settings.max_result_chars, self._host.settings)

    def _approve(self, approval: Approval) -> Answer | None:
        answer: Any = self._agent.approve(approval) if self._agent.approve else None
        try:
            answer = waiting.wait_async(answer, self.event_loop, self.cancellation) if iscoroutine(answer) else answer
        except waiting.RunCancelledError:
            return False
        return False if self.cancellation.cancelled else answer
