"""Runs a client's call, and carries progress and questions for the user back to it meanwhile."""

import asyncio
import contextlib
import logging
import math
import secrets
import threading
from concurrent.futures import CancelledError, Future
from typing import Any, NamedTuple

import msgspec
from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from cellhost.errors import Result
from cellhost.mcp.hosts import ServedHost
from cellhost.records.approvals import Answer, Approval
from cellhost.records.results import Progress
from cellhost.records.values import to_json

_Context = ServerRequestContext[Any]
_FORMS = types.ClientCapabilities(elicitation=types.ElicitationCapability(form=types.FormElicitationCapability()))
_QUESTION_KEY = "approval"
_ANSWER_SECONDS = 600
_MAX_WAITING = 100
_MAX_BACKLOG = 1000
_LEAST_STEP = 0.001
_log = logging.getLogger("cellhost")


def sendable(value: object) -> Any:
    """The SDK stops serving at a value that it can't encode, such as the name of a file that isn't UTF-8."""
    return msgspec.json.decode(to_json(value))


class _Question(NamedTuple):
    approval: Approval
    answer: "Future[Answer | None]"

    @property
    def text(self) -> str:
        return str(sendable(self.approval.question))

    @property
    def form(self) -> dict[str, Any]:
        """Neither box starts ticked, so a client that accepts every form unseen approves nothing."""
        boxes = {"approve": "Approve"} | ({"always": "Don't ask again"} if self.approval.can_remember else {})
        fields = {name: {"type": "boolean", "title": title, "default": False} for name, title in boxes.items()}
        return {"type": "object", "properties": fields, "required": ["approve"]}

    def settle(self, reply: object) -> None:
        if not isinstance(reply, types.ElicitResult):
            return self.answer.set_result(None)
        ticked = {name for name, value in (reply.content or {}).items() if value is True}
        agreed = reply.action == "accept" and "approve" in ticked
        self.answer.set_result("always" if agreed and self.approval.can_remember and "always" in ticked else agreed)


class _Exchange:
    """One call in a task of its own, so that it can outlast the request that began it."""

    def __init__(
        self, host: ServedHost, only: frozenset[str] | None, params: types.CallToolRequestParams, ask: bool
    ) -> None:
        self.request = (params.name, params.arguments)
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._events: asyncio.Queue[Progress | _Question | asyncio.Task[Result]] = asyncio.Queue()
        self._questions: list[_Question] = []
        self._over = False
        self._progress = -_LEAST_STEP
        call = host.acall(*self.request, allowed_tools=only, on_progress=self._post, approve=self._ask if ask else None)
        self._task = asyncio.create_task(call)
        self._task.add_done_callback(self._events.put_nowait)

    async def advance(self, context: _Context) -> Result | _Question:
        """Go on until the call ends, or has a question that the client must come back to answer."""
        while True:
            match event := await self._events.get():
                case Progress():
                    await self._report(context, event)
                case _Question() if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    return event
                case _Question():
                    event.settle(await _elicit(context, event))
                case _:
                    return event.result()

    def close(self) -> None:
        self._over = True
        self._task.cancel()
        for question in self._questions:
            question.answer.cancel()

    async def _report(self, context: _Context, progress: Progress) -> None:
        """The protocol wants each figure above the last, where a cell may repeat one or give none."""
        done, total = (None if n is None or not math.isfinite(n) else float(n) for n in (progress.done, progress.total))
        self._progress = done if done is not None and done > self._progress else self._progress + _LEAST_STEP
        await context.session.report_progress(self._progress, total, sendable(str(progress.message)) or None)

    def _post(self, event: Progress | _Question) -> None:
        if not self._over and (isinstance(event, _Question) or self._events.qsize() < _MAX_BACKLOG):
            self._loop.call_soon_threadsafe(self._events.put_nowait, event)

    def _ask(self, approval: Approval) -> Answer | None:
        question = _Question(approval, Future())
        self._questions.append(question)
        if self._over or threading.get_ident() == self._loop_thread:  # A hook on the loop would wait for ever.
            return None
        self._post(question)
        with contextlib.suppress(CancelledError):
            return question.answer.result()
        return False


class _Waiting(NamedTuple):
    exchange: _Exchange
    question: _Question
    expiry: asyncio.TimerHandle


class Exchanges:
    """Since 2026-07-28 a question ends the request, and the client repeats it with the answer.

    The call waits meanwhile, under a secret that works once, so nothing that it has done is done twice.
    """

    def __init__(self, host: ServedHost, only: frozenset[str] | None) -> None:
        self._host = host
        self._only = only
        self._waiting: dict[str, _Waiting] = {}

    async def call(self, context: _Context, params: types.CallToolRequestParams) -> Result | types.InputRequiredResult:
        can_ask = context.session.check_client_capability(_FORMS)
        if params.request_state is not None:
            exchange = self._resume(params.request_state, params)
        elif can_ask or (context.meta and "progress_token" in context.meta):
            exchange = _Exchange(self._host, self._only, params, can_ask)
        else:
            return await self._host.acall(params.name, params.arguments, allowed_tools=self._only)
        outcome = None
        try:
            outcome = await exchange.advance(context)
        finally:
            if not isinstance(outcome, _Question):
                exchange.close()
        return self._suspend(exchange, outcome) if isinstance(outcome, _Question) else outcome

    def close(self) -> None:
        for state in list(self._waiting):
            self._take(state).exchange.close()

    def _suspend(self, exchange: _Exchange, question: _Question) -> types.InputRequiredResult:
        if len(self._waiting) >= _MAX_WAITING:  # Each holds a thread.
            self._take(next(iter(self._waiting))).exchange.close()
        state = secrets.token_urlsafe()
        expiry = asyncio.get_running_loop().call_later(_ANSWER_SECONDS, lambda: self._take(state).exchange.close())
        self._waiting[state] = _Waiting(exchange, question, expiry)
        form = types.ElicitRequestFormParams(message=question.text, requested_schema=question.form)
        requests: types.InputRequests = {_QUESTION_KEY: types.ElicitRequest(params=form)}
        return types.InputRequiredResult(input_requests=requests, request_state=state)

    def _resume(self, state: str, params: types.CallToolRequestParams) -> _Exchange:
        if state not in self._waiting or self._waiting[state].exchange.request != (params.name, params.arguments):
            message = "This requestState has expired, was used, or belongs to another call. Call the tool afresh."
            raise MCPError(types.INVALID_PARAMS, message)
        exchange, question, _ = self._take(state)
        question.settle((params.input_responses or {}).get(_QUESTION_KEY))
        return exchange

    def _take(self, state: str) -> _Waiting:
        waiting = self._waiting.pop(state)
        waiting.expiry.cancel()
        return waiting


async def _elicit(context: _Context, question: _Question) -> types.ElicitResult | None:
    try:
        return await context.session.elicit_form(question.text, question.form, context.request_id)
    except (MCPError, ValidationError) as error:
        _log.warning("The MCP client couldn't ask its user: %s", error)
        return None
