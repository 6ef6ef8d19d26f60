"""`AgentLoop`: its options, and the sync and async ways to run it."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import aclosing, suppress
from copy import copy
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import msgspec

from cellhost.agent.account import Account
from cellhost.agent.catalog import Catalog
from cellhost.agent.conversations import Conversations
from cellhost.agent.endpoint import Endpoint, RequestForm, default_client
from cellhost.agent.events import Emit, Event, RunResult
from cellhost.agent.turn import Prompt, Turn
from cellhost.errors import CellhostError
from cellhost.host import Host
from cellhost.models import waiting
from cellhost.records.calls import Answer, Approval, Call, Cancellation
from cellhost.settings.model import ModelSettings

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from openai import AsyncOpenAI, OpenAI


class RunOptions(TypedDict, total=False):
    """The keywords of `run`, `arun`, `stream` and `astream`."""

    session_id: str | None
    """Continues, and stores, the conversation of this name. Cells get it too."""
    platform_context: Mapping[str, Any] | None
    """Passed to the cells, and never shown to the model."""
    cancellation: Cancellation | None
    """Ends the run from another thread, with the stop reason `cancelled`."""


class AgentLoop:
    """Has a model answer prompts with a host's tools. One loop can serve any number of runs at once.

    An option that is left out comes from the `model` section of the host's settings.

    Args:
        client: By default, one made from `model.base_url` and the OPENAI_* environment variables.
        system_prompt: Replaces the default one, which teaches the model to write its own tools.
        tools: The only tools that the model may see and call. By default, all.
        approve: Asks a person, before the host's own way is tried. It may be `async`.
        request_options: More keywords for the client's `create()`, such as `temperature`.
        max_steps: The most replies that one run may ask for.
        max_total_tokens: A run that has used this many, with its sub-agents, makes no further request.
        max_history_tokens: About how much of the conversation a request holds.
        max_result_chars: A longer result is cut, and kept whole in the workspace.
        max_tools: The most tools that a request offers. The model can search for the rest.
        strict: Whether to ask the provider to hold the model to the tools' schemas.
        caller: The call whose rights and defaults this loop inherits. `Call.agent` sets it.
    """

    def __init__(
        self,
        host: Host,
        model: str | None = None,
        *,
        client: "OpenAI | AsyncOpenAI | None" = None,
        system_prompt: str | None = None,
        tools: Iterable[str] | None = None,
        approve: Callable[[Approval], Answer | Awaitable[Answer | None] | None] | None = None,
        request_options: Mapping[str, Any] | None = None,
        max_steps: int | None = None,
        max_total_tokens: int | None = None,
        max_history_tokens: int | None = None,
        max_result_chars: int | None = None,
        max_tools: int | None = None,
        strict: bool | None = None,
        caller: Call | None = None,
    ) -> None:
        parent = caller.parent if caller else None
        caller = caller or Call(host=host, tool="")
        self.host = host
        self.depth: int = parent.depth + 1 if parent else 0
        """How many loops stand above this one."""
        self.run_id: str = parent.run_id if parent else ""
        """In a call's `parent`, tells a run that has no session from every other."""
        self.system_prompt = system_prompt
        self.tools = caller.narrow([tools] if isinstance(tools, str) else tools)
        self.approve = approve or caller.approve
        self.settings: ModelSettings = _override(
            parent.settings if parent else host.settings.model,
            name=model,
            max_steps=max_steps,
            max_total_tokens=max_total_tokens,
            max_history_tokens=max_history_tokens,
            max_result_chars=max_result_chars,
            max_tools=max_tools,
            strict=strict,
        )
        # The options can hold headers, which are for the parent's server alone.
        lender = parent if client is None or (parent and client is parent.client) else None
        inherited = lender.request_options if lender else {}
        self.request_options: dict[str, Any] = {**inherited, **(request_options or {})}
        self.conversations: Conversations = parent.conversations if parent else Conversations(host)
        self._endpoint: Endpoint = (
            lender._endpoint if lender else Endpoint(client or default_client(self.settings.base_url))
        )
        self._form = RequestForm(self.model, self.settings.options, self.request_options)
        self._caller = caller if caller.tool else None
        self._latest_catalog: Catalog | None = None
        self._account: Account | None = parent._account if parent else None
        """That of the run above this loop's runs."""
        self._client_loop: AbstractEventLoop | None = lender._client_loop if lender else None
        """Where the run above sends an async client's requests."""

    @property
    def model(self) -> str:
        return self.settings.name

    @property
    def client(self) -> "OpenAI | AsyncOpenAI":
        client: OpenAI | AsyncOpenAI = self._endpoint.client
        return client

    def run(self, prompt: Prompt, **options: Unpack[RunOptions]) -> RunResult:
        """Go on until the model answers or a limit is reached. Raises `ModelError` if the model can't be asked."""
        self._endpoint.check_may_block()
        turn = self._turn(prompt, options)
        turn.helper.inline = not (options.get("cancellation") or self._caller)
        return self._run(turn, options, None, stream=False)

    def stream(self, prompt: Prompt, **options: Unpack[RunOptions]) -> Generator[Event, None, None]:
        """`run`, as events that end with its result. Closing the generator cancels the run."""
        self._endpoint.check_may_block()
        turn = self._turn(prompt, options)
        events: SimpleQueue[Event | Future[RunResult]] = SimpleQueue()
        running = waiting.start(lambda: self._run(turn, options, events.put, stream=True))
        running.add_done_callback(events.put)
        try:
            while not isinstance(event := events.get(), Future):
                yield event
        except BaseException:
            turn.cancellation.cancel()
            running.exception()  # The conversation is in order once the run has ended.
            raise
        yield running.result()

    async def arun(self, prompt: Prompt, **options: Unpack[RunOptions]) -> RunResult:
        """`run` for asyncio. Cancelling the task cancels the run."""
        async with aclosing(self._events(prompt, options, stream=False)) as events:
            [result] = [event async for event in events if isinstance(event, RunResult)]
        return result

    def astream(self, prompt: Prompt, **options: Unpack[RunOptions]) -> AsyncGenerator[Event, None]:
        """`stream` for asyncio."""
        return self._events(prompt, options, stream=True)

    async def _events(self, prompt: Prompt, options: RunOptions, stream: bool) -> AsyncGenerator[Event, None]:
        import asyncio

        turn = self._turn(prompt, options)
        turn.event_loop = loop = asyncio.get_running_loop()
        if not self._caller:
            turn.client_loop = loop
            self._endpoint.settle_on(loop)
        events: asyncio.Queue[Event | Future[RunResult]] = asyncio.Queue()

        def put(event: Event | Future[RunResult]) -> None:
            with suppress(RuntimeError):  # The event loop may close before a cancelled run has ended.
                loop.call_soon_threadsafe(events.put_nowait, event)

        running = waiting.start(lambda: self._run(turn, options, put if stream else None, stream))
        running.add_done_callback(put)
        try:
            while not isinstance(event := await events.get(), Future):
                yield event
        except BaseException:
            turn.cancellation.cancel()
            with suppress(Exception):
                await asyncio.wrap_future(running)
            raise
        yield running.result()

    def _turn(self, prompt: Prompt, options: RunOptions) -> Turn:
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            raise TypeError(
                f"A run takes no keyword {min(unknown)!r}. It takes {', '.join(RunOptions.__annotations__)}."
            )
        if not (isinstance(prompt, str) or (isinstance(prompt, Sequence) and all(map(_is_part, prompt)))):
            raise TypeError("A prompt is text, or a list of content parts that each have a `type`.")
        session_id = options.get("session_id")
        if session_id is not None and not _is_name(session_id):  # Everyone whose id is missing would share "".
            raise CellhostError(f"A session id must be text that isn't empty, not {session_id!r}.")
        return Turn(self, prompt, session_id, options.get("platform_context"))

    def _run(self, turn: Turn, options: RunOptions, emit: Emit | None, stream: bool) -> RunResult:
        outer = options.get("cancellation") or (self._caller.cancellation if self._caller else Cancellation())
        with waiting.on_cancel(outer, turn.cancellation.cancel):
            return turn.run(emit, stream)

    def _as_parent(self, account: Account, client_loop: "AbstractEventLoop | None") -> "AgentLoop":
        """This loop as the calls of one run see it, so that the loops that they start belong to that run."""
        parent = copy(self)
        parent._account, parent._client_loop = account, client_loop
        return parent

    def _catalog(self) -> Catalog:
        catalog, snapshot = self._latest_catalog, self.host.snapshot
        if catalog is None or catalog.snapshot is not snapshot:
            catalog = self._latest_catalog = Catalog(
                snapshot, self.tools, self.settings.max_tools, self.settings.strict
            )
        return catalog


def _is_part(part: object) -> bool:
    return isinstance(part, Mapping) and "type" in part


def _is_name(text: object) -> bool:
    return isinstance(text, str) and text != "" and text.encode(errors="replace").decode() == text


def _override(settings: ModelSettings, **options: Any) -> ModelSettings:
    given = {name: value for name, value in options.items() if value is not None}
    try:
        return msgspec.convert(msgspec.structs.asdict(settings) | given, ModelSettings)
    except msgspec.ValidationError as error:
        raise CellhostError(f"An option of the agent loop is wrong: {str(error).replace('$.', '')}.") from None
