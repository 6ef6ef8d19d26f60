"""Sends encoded requests through an openai client, sync or async.

The client's `create()` walks every message and tool on each request, so this uses its `post`, which keeps
the client's credentials, timeouts and retries.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import httpx2
import openai

from cellhost.errors import CellhostError
from cellhost.models.base import ModelError
from cellhost.models.failures import OLLAMA_EXAMPLE, PYDANTIC_AI_STEPS
from cellhost.models.waiting import RunCancelledError, Waiter
from cellhost.records.variables import Variables

Client = openai.OpenAI | openai.AsyncOpenAI

_RETRIES = 4
_KEEPALIVE_SECONDS = 5
_MAX_IDLE_CONNECTIONS = 100
_CLOSE = {"Connection": "close"}


class _KeptConnections:
    """An async client's connections belong to the event loop that opened them, and fail on any other.

    So the first loop keeps them only until a run comes from elsewhere. From then on each request has its own.
    """

    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self.is_shared = False
        self._requests: set[object] = set()
        self._expiry = 0.0

    @property
    def may_exist(self) -> bool:
        return bool(self._requests) or monotonic() < self._expiry

    @contextmanager
    def used(self) -> Iterator[None]:
        self._requests.add(request := object())
        try:
            yield
        finally:
            self._expiry = monotonic() + _KEEPALIVE_SECONDS
            self._requests.remove(request)


_KEPT: WeakKeyDictionary[openai.AsyncOpenAI, _KeptConnections] = WeakKeyDictionary()
"""By client, since loops and hosts may share one."""


class ResponseReader(Protocol):
    """Takes a whole body, or each event of a stream and then `finish`."""

    def read_whole(self, body: str) -> None: ...

    def read_event(self, data: str) -> None: ...

    def finish(self) -> None: ...


def checked_client(client: object, base_url: str, variables: Variables) -> Client:
    """The client that was given, or else one for `base_url` and the key in the environment."""
    if isinstance(client, Client):
        return client
    if client is not None:
        name = f"{type(client).__module__.partition('.')[0]}.{type(client).__name__}"
        raise CellhostError(f"`client` must be an OpenAI or AsyncOpenAI client, not {name}. {PYDANTIC_AI_STEPS}")
    key = variables.get("OPENAI_API_KEY", "").strip()
    if not (key or base_url):
        remedy = f"Set OPENAI_API_KEY, or set OPENAI_BASE_URL to another compatible server.{variables.unread_note()}"
        raise ModelError(f"{remedy} {OLLAMA_EXAMPLE}")
    if base_url and not base_url.lower().startswith(("http://", "https://")):
        raise ModelError("`model.base_url` or OPENAI_BASE_URL must start with http:// or https://.")
    if not (key.isascii() and key.isprintable()):  # The HTTP library's own complaint would quote the key.
        raise ModelError("OPENAI_API_KEY has a character that no key has. Paste it again.")
    try:  # A local server needs no key, but the client insists on one.
        return openai.OpenAI(
            api_key=key or "none", base_url=base_url or "https://api.openai.com/v1", max_retries=_RETRIES
        )
    except httpx2.InvalidURL as error:
        raise ModelError(f"`model.base_url` or OPENAI_BASE_URL is no address: {error}") from None


def post(client: Client, request: dict[str, Any], reader: ResponseReader, waiter: Waiter) -> None:
    """`request` has keywords of the client's `post`."""
    if isinstance(client, openai.OpenAI):
        return waiter.run(lambda: _post(client, request, reader, waiter))
    loop, kept = waiter.event_loop, _KEPT.setdefault(client, _KeptConnections())
    kept.loop = kept.loop or loop
    kept.is_shared |= loop is not kept.loop
    if loop and loop.is_running() and not kept.is_shared:
        with kept.used():
            return waiter.run_async(_post_async(client, request, reader), loop)
    if waiter.blocks_a_loop or (kept.may_exist and loop is not kept.loop):
        waiter.run_async(_use_up_idle_connections(client), loop)
    options = request["options"] | {"headers": {**(request["options"].get("headers") or {}), **_CLOSE}}
    waiter.run_async(_post_async(client, request | {"options": options}, reader), loop)


def model_names(client: Client, waiter: Waiter) -> list[str]:
    """The models that the key can use, newest first. Empty if the server doesn't say."""
    try:
        if isinstance(client, openai.OpenAI):
            response = waiter.run(lambda: _get_models(client))
        else:
            response = waiter.run_async(_get_models(client), waiter.event_loop)
        models = sorted(response.json()["data"], key=lambda model: -(model.get("created") or 0))
        return [str(model["id"]) for model in models]
    except (openai.APIError, ValueError, LookupError, TypeError, AttributeError):
        return []


def _get_models(client: Client) -> Any:
    options: openai.RequestOptions = {
        "max_retries": 0,
        "timeout": _KEEPALIVE_SECONDS,
        "headers": _CLOSE,
        "security": {"bearer_auth": True},
    }
    return client.get("/models", cast_to=httpx2.Response, options=options)


async def _use_up_idle_connections(client: openai.AsyncOpenAI) -> None:
    """A connection of another event loop would lose a request, so harmless ones go first.

    One on a closed loop fails at once. Any other may time out, and by then the pool has dropped the rest.
    """
    for _ in range(_MAX_IDLE_CONNECTIONS):
        try:
            await _get_models(client)
            return
        except (openai.APIError, RuntimeError) as error:
            if not isinstance(error.__cause__ or error, RuntimeError):
                return


def _post(client: openai.OpenAI, request: dict[str, Any], reader: ResponseReader, waiter: Waiter) -> None:
    response: httpx2.Response = client.post(**request, cast_to=httpx2.Response)
    try:
        if not _is_stream(response):
            response.read()
            return reader.read_whole(response.text)
        for event in httpx2.EventSource(response, max_event_size=None):
            if waiter.cancellation.cancelled:
                raise RunCancelledError
            reader.read_event(event.data)
        reader.finish()
    finally:
        response.close()


async def _post_async(client: openai.AsyncOpenAI, request: dict[str, Any], reader: ResponseReader) -> None:
    response: httpx2.Response = await client.post(**request, cast_to=httpx2.Response)
    try:
        if not _is_stream(response):
            await response.aread()
            return reader.read_whole(response.text)
        async for event in httpx2.EventSource(response, max_event_size=None):
            reader.read_event(event.data)
        reader.finish()
    finally:
        await response.aclose()


def _is_stream(response: httpx2.Response) -> bool:
    return response.headers.get("content-type", "").lower().startswith("text/event-stream")
