"""`AgentLoop`: its options, and the sync and async ways to run it."""

import os
import sys
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import aclosing, suppress
from copy import copy
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import msgspec

from cellhost.agent.account import Account
from cellhost.agent.allow_list import check_allow_list
from cellhost.agent.answers import AnswerTool
from cellhost.agent.budget import ContextBudget
from cellhost.agent.catalog import Catalog
from cellhost.agent.conversations import Conversations, StoredTurn
from cellhost.agent.events import Emit, Event, RunResult
from cellhost.agent.given_history import GivenTurn, read_messages
from cellhost.agent.hosts import LoopApprover, LoopHost
from cellhost.agent.opening import ModelOpener
from cellhost.agent.run import Run
from cellhost.errors import CellhostError
from cellhost.models import waiting
from cellhost.models.base import Model
from cellhost.models.chat_format import part_from_chat
from cellhost.models.messages import Message
from cellhost.records.calls import Call
from cellhost.records.cancellation import Cancellation
from cellhost.records.settings import ModelSettings
from cellhost.records.values import to_json

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Prompt = str | Sequence[Any]
"""Text, or content parts: those of chat completions, and whatever is media in a result, such as an `Image`."""
_MAX_CATALOGS = 64


class LoopOptions(TypedDict, total=False):
    """What a loop is made with, and a run can override. One that is None stays as it was."""

    api: str | None
    """`responses`, `chat`, `auto` or a plugin's word."""
    system_prompt: str | None
    """Replaces the default one, which teaches the model to write its own tools."""
    tools: Iterable[str] | None
    """The only tools that the model may see and call. By default, all."""
    approve: LoopApprover | None
    """Asks a person, before the host's own way is tried. It may be `async`."""
    request_options: Mapping[str, Any] | None
    """More keywords for the client's `create()`, such as `temperature`."""
    max_steps: int | None
    """The most replies that one run may ask for."""
    max_total_tokens: int | None
    """A run that has used this many, with its sub-agents, makes no further request."""
    max_history_tokens: int | None
    """About how much of the conversation a request holds. The rest is summarised."""
    context_tokens: int | None
    """The size of a small model's context, which the tools, the history and each result get shares of."""
    max_result_chars: int | None
    """A longer result is cut, and saved whole for its conversation."""
    max_tools: int | None
    """The most tools that a request offers. The model can search for the rest."""
    strict: bool | None
    """Whether to ask the provider to hold the model to the tools' schemas."""
    media: bool | None
    """Whether the model is shown images and files."""


class RunOptions(LoopOptions, total=False):
    """The keywords of `run`, `arun`, `stream` and `astream`."""

    model: str | None
    session_id: str | None
    """Continues, and stores, the conversation of this name. Cells get it too."""
    messages: Iterable[Mapping[str, Any]] | None
    """The conversation so far as chat-completions messages, for a program that has a store of its own."""
    output: Any
    """The type that the answer must have."""
    platform_context: Mapping[str, Any] | None
    """Passed to the cells, and never shown to the model."""
    cancellation: Cancellation | None
    """Ends the run from another thread, with the stop reason `cancelled`."""


class AgentLoop:
    """Has a model answer prompts with a host's tools. One loop can serve any number of runs at once.

    An option that is left out comes from the `model` section of the host's settings. `LoopOptions` explains each.

    Args:
        client: By default, one made from `model.base_url` and the OPENAI_* environment variables.
        caller: The call whose rights and defaults this loop inherits. `Call.agent` sets it.
        user_text: What the person wrote, for a loop whose prompts a model wrote. By default, the caller's.
    """

    def __init__(
        self,
        host: LoopHost,
        model: str | None = None,
        *,
        client: Any = None,
        caller: Call | None = None,
        user_text: str | None = None,
        **options: Unpack[LoopOptions],
    ) -> None:
        _check_keywords("AgentLoop", options, LoopOptions)
        parent = caller.parent if caller and isinstance(caller.parent, AgentLoop) else None
        self.host = host
        self.depth: int = parent.depth + 1 if parent else 0
        """How many loops stand above this one."""
        self.run_id: str = parent.run_id if parent else ""
        """In a call's `parent`, tells a run that has no session from every other."""
        self.system_prompt: str | None = None
        self.tools: frozenset[str] | None = caller.allowed_tools if caller else None
        self.approve: LoopApprover | None = caller.approve if caller else None
        self.settings: ModelSettings = parent.settings if parent else host.settings.model
        self.conversations: Conversations = parent.conversations if parent else Conversations(host)
        # The options can hold headers, which are for the parent's server alone.
        lender = parent if client is None or (parent and client is parent.client) else None
        self.request_options: dict[str, Any] = lender.request_options if lender else {}
        self._caller = caller
        self._user_text: Callable[[], str] | None = parent.user_text if parent else None
        self._user_text = self._user_text if user_text is None else lambda: user_text
        self._account: Account | None = parent._account if parent else None
        self._event_loop: AbstractEventLoop | None = parent._event_loop if parent else None
        """That of the outermost run, where an async client's connections are."""
        self._catalogs: dict[tuple[object, ...], Catalog] = {}
        self._checked_tools: set[frozenset[str]] = set()
        self._summaries: dict[str, str] = {}
        self._configure(model, options)
        self._opener: ModelOpener = (
            lender._opener if lender else ModelOpener(host, self.settings, client, self.request_options)
        )
        self._open_model()

    @property
    def model(self) -> str:
        return self.settings.name

    @property
    def client(self) -> Any:
        return self._open_model().client

    @property
    def address(self) -> str:
        """Where the model is served."""
        return self._open_model().address

    def user_text(self) -> str:
        """In a call's `parent`, all that the person or the program wrote in this conversation, and no model's words."""
        return self._user_text() if self._user_text else ""

    def run(self, prompt: Prompt | None = None, **options: Unpack[RunOptions]) -> RunResult:
        """Go on until the model answers or a limit is reached. Raises `ModelError` if the model can't be asked."""
        run = self._new_run(prompt, options)
        run.waiter.blocks_a_loop = _is_on_event_loop()
        run.waiter.inline = not (options.get("cancellation") or self._caller)
        return self._finish(run, options, None, stream=False)

    def stream(self, prompt: Prompt | None = None, **options: Unpack[RunOptions]) -> Generator[Event, None, None]:
        """`run`, as events that end with its result. Closing the generator cancels the run."""
        run = self._new_run(prompt, options)
        run.waiter.blocks_a_loop = _is_on_event_loop()
        events: SimpleQueue[Event | Future[RunResult]] = SimpleQueue()
        running = waiting.start(lambda: self._finish(run, options, events.put, stream=True))
        running.add_done_callback(events.put)
        try:
            while not isinstance(event := events.get(), Future):
                yield event
        except BaseException:
            run.cancellation.cancel()
            running.exception()  # The conversation is in order once the run has ended.
            raise
        yield running.result()

    async def arun(self, prompt: Prompt | None = None, **options: Unpack[RunOptions]) -> RunResult:
        """`run` for asyncio. Cancelling the task cancels the run."""
        async with aclosing(self._events(prompt, options, stream=False)) as events:
            [result] = [event async for event in events if isinstance(event, RunResult)]
        return result

    def astream(self, prompt: Prompt | None = None, **options: Unpack[RunOptions]) -> AsyncGenerator[Event, None]:
        """`stream` for asyncio."""
        return self._events(prompt, options, stream=True)

    async def _events(self, prompt: Prompt | None, options: RunOptions, stream: bool) -> AsyncGenerator[Event, None]:
        import asyncio

        run = self._new_run(prompt, options, loop := asyncio.get_running_loop())
        events: asyncio.Queue[Event | Future[RunResult]] = asyncio.Queue()

        def put(event: Event | Future[RunResult]) -> None:
            with suppress(RuntimeError):  # The event loop may close before a cancelled run has ended.
                loop.call_soon_threadsafe(events.put_nowait, event)

        running = waiting.start(lambda: self._finish(run, options, put if stream else None, stream))
        running.add_done_callback(put)
        try:
            while not isinstance(event := await events.get(), Future):
                yield event
        except BaseException:
            run.cancellation.cancel()
            with suppress(Exception):
                await asyncio.wrap_future(running)
            raise
        yield running.result()

    def _configure(self, model: str | None, options: Mapping[str, Any]) -> None:
        given = {name: value for name, value in {"name": model, **options}.items() if value is not None}
        self.system_prompt = given.get("system_prompt", self.system_prompt)
        self.approve = given.get("approve", self.approve)
        if (tools := given.get("tools")) is not None:
            names = frozenset([tools] if isinstance(tools, str) else tools)
            self.tools = self._caller.narrow(names) if self._caller else names
        if given.get("request_options"):
            self.request_options = {**self.request_options, **given["request_options"]}
        if changed := {name: given[name] for name in given.keys() & ModelSettings.__struct_fields__}:
            try:
                self.settings = msgspec.convert(msgspec.structs.asdict(self.settings) | changed, ModelSettings)
            except msgspec.ValidationError as error:
                raise CellhostError(f"An option of the agent loop is wrong: {str(error).replace('$.', '')}.") from None

    def _new_run(self, prompt: Prompt | None, options: RunOptions, loop: "AbstractEventLoop | None" = None) -> Run:
        _check_keywords("A run", options, RunOptions)
        agent = copy(self)
        agent._configure(options.get("model"), options)
        agent._event_loop = self._event_loop or loop
        agent.run_id = self.run_id or os.urandom(16).hex()
        turn = agent._open_turn(prompt, session_id := options.get("session_id"), options.get("messages"))
        agent._user_text = self._user_text or (lambda: "\n".join([agent.system_prompt or "", *turn.user_prompts()]))
        output = options.get("output")
        answer_tool = None if output is None else AnswerTool(output, self.host.cells(), agent.settings.strict)
        agent._account = account = Account(agent.settings.max_total_tokens, self._account)
        # A sub-agent keeps no history, but its calls still belong to its caller's session.
        context = {
            name: getattr(self._caller, name, None) if options.get(name) is None else options.get(name)
            for name in ("session_id", "platform_context")
        }
        model, catalog = agent._open_model(), partial(agent._catalog, answer_tool is not None)
        run = Run(agent, turn, session_id, context, answer_tool, model, account, catalog, agent._check_tools)
        run.waiter.event_loop = agent._event_loop
        return run

    def _open_turn(
        self, prompt: Prompt | None, session_id: str | None, messages: Iterable[Mapping[str, Any]] | None
    ) -> StoredTurn | GivenTurn:
        if session_id is not None and not _is_name(session_id):  # Everyone whose id is missing would share "".
            raise CellhostError(f"A session id must be text that isn't empty, not {session_id!r}.")
        if session_id is not None and messages is not None:
            raise CellhostError("Give `session_id` to have a conversation stored, or `messages` to keep it yourself.")
        given = read_messages(messages, self._open_model().origin) if messages else []
        if prompt is None and given and given[-1].role in ("user", "tool"):
            return GivenTurn(given, None, self._summaries)
        message = _prompt_message(prompt, "model" if self._user_text else "")
        if session_id is None:
            return GivenTurn(given, message, self._summaries)
        return self.conversations.open(session_id, message)

    def _finish(self, run: Run, options: RunOptions, emit: Emit | None, stream: bool) -> RunResult:
        outer = options.get("cancellation") or (self._caller.cancellation if self._caller else Cancellation())
        with waiting.on_cancel(outer, run.cancellation.cancel):
            return run.run(emit, stream)

    def _open_model(self) -> Model:
        return self._opener.open(self.settings, self.request_options)

    def _catalog(self, leaves_room: bool) -> Catalog:
        """`leaves_room` keeps one place free, for the tool that takes a typed answer."""
        settings, version = self.settings, self.host.version
        key = (
            self.tools,
            max(settings.max_tools - leaves_room, 2),
            ContextBudget.of(settings).tool_bytes,
            settings.strict,
        )
        if (catalog := self._catalogs.get(key)) is None or catalog.version != version:
            if len(self._catalogs) >= _MAX_CATALOGS:
                self._catalogs.clear()
            catalog = self._catalogs[key] = Catalog(version, self.host.cells(), *key)
        return catalog

    def _check_tools(self) -> list[str]:
        """Once a list has passed, a cell that is deleted later stops no run."""
        if self._caller or self.tools is None or self.tools in self._checked_tools:
            return []
        doubts = check_allow_list(self.host, self.tools)
        self._checked_tools.add(self.tools)
        return doubts


def _check_keywords(what: str, options: Mapping[str, Any], shape: type) -> None:
    if unknown := options.keys() - shape.__annotations__.keys():
        raise TypeError(f"{what} takes no keyword {min(unknown)!r}. It takes {', '.join(shape.__annotations__)}.")


def _prompt_message(prompt: object, origin: str) -> Message:
    content: Any = prompt
    if not isinstance(prompt, str):
        parts = msgspec.json.decode(to_json(prompt)) if isinstance(prompt, Sequence) else None
        if not (isinstance(parts, list) and all(isinstance(part, dict) and "type" in part for part in parts)):
            raise TypeError("A prompt is text, or a list of content parts that each have a `type`.")
        content = tuple(map(part_from_chat, parts))
    return Message("user", content, time=time.time(), origin=origin)


def _is_on_event_loop() -> bool:
    try:
        return bool(sys.modules["asyncio"].get_running_loop())
    except (KeyError, AttributeError, RuntimeError):
        return False


def _is_name(text: object) -> bool:
    return isinstance(text, str) and text != "" and text.encode(errors="replace").decode() == text
