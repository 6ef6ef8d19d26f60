"""Sends encoded requests through an openai client, sync or async.

The client's `create()` walks every message and tool on each request, so this uses its `post`, which keeps
the client's credentials, timeouts and retries.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from cellhost.agent.failures import BadReplyError, ModelError, address_of, explain, missing_key
from cellhost.agent.replies import Reply
from cellhost.errors import CellhostError
from cellhost.models import waiting
from cellhost.records.calls import Cancellation
from cellhost.records.values import to_json

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from ssl import SSLContext

    from httpx2 import Response
    from openai import OpenAI

_CLIENT_OPTIONS = {"extra_headers": "headers", "extra_query": "params", "timeout": "timeout"}
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls")
_RETRIES = 4


def default_client(base_url: str | None) -> "OpenAI":
    base_url = base_url or os.environ.get("OPENAI_BASE_URL", "").strip()
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if not (key or base_url):
        raise missing_key()
    if base_url and not base_url.lower().startswith(("http://", "https://")):
        raise ModelError("`model.base_url` or OPENAI_BASE_URL must start with http:// or https://.")
    if not (key.isascii() and key.isprintable()):  # The HTTP library's own complaint would quote the key.
        raise ModelError("OPENAI_API_KEY has a character that no key has. Paste it again.")
    from httpx2 import InvalidURL
    from openai import OpenAI

    try:  # A local server needs no key, but the client insists on one.
        return OpenAI(api_key=key or "none", base_url=base_url or "https://api.openai.com/v1", max_retries=_RETRIES)
    except InvalidURL as error:
        raise ModelError(f"`model.base_url` or OPENAI_BASE_URL is no address: {error}") from None


class RequestForm:
    """What all of a loop's requests have in common, encoded once.

    `options` are keywords of `create()`, and win over `body`, which can hold only fields of the body.
    """

    def __init__(self, model: str, body: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        from openai import NotGiven, Omit

        self.model = model
        options = {key: value for key, value in options.items() if not isinstance(value, NotGiven | Omit)}
        self.client_options = {ours: options[theirs] for theirs, ours in _CLIENT_OPTIONS.items() if theirs in options}
        fields = {key: options[key] for key in options if key not in _CLIENT_OPTIONS}
        fields = {**body, **(fields.pop("extra_body", None) or {}), **fields}
        if taken := sorted(fields.keys() & {"model", "messages", "tools"}):
            raise CellhostError(f"The loop sets `{taken[0]}` itself. Take it out of the request options.")
        self.stream: bool | None = fields.pop("stream", None)
        """Whether to stream, if the options say."""
        counting = fields.pop("stream_options", {"include_usage": True})
        self._streamed = _members({"stream": True, "stream_options": counting})
        self._with_tools = _members({key: fields.pop(key, None) for key in _NEED_TOOLS})
        self._common = _members({"model": model, **fields})

    def fill(self, messages: list[bytes], tools: bytes, stream: bool) -> bytes:
        return b'{"messages":[%b]%b%b%b}' % (
            b",".join(messages),
            b',"tools":[%b]%b' % (tools, self._with_tools) if tools else b"",
            self._common,
            self._streamed if stream else b"",
        )


class Endpoint:
    def __init__(self, client: Any) -> None:
        import httpx2
        import openai

        self.client = client
        self.address = address_of(client)
        self.event_loop: AbstractEventLoop | None = None
        """Where an async client's connections live."""
        self._is_async = isinstance(client, openai.AsyncOpenAI)
        # A copy would lack whatever a user's own HTTP client adds, such as a proxy or a certificate.
        self._can_copy = type(getattr(client, "_client", None)).__name__ == "AsyncHttpxClientWrapper"
        azure = isinstance(client, openai.AzureOpenAI | openai.AsyncAzureOpenAI)
        self._names_deployment = azure and "/deployments" not in client.base_url.path
        self._failures = (openai.APIError, httpx2.HTTPError, BadReplyError)

    def settle_on(self, loop: "AbstractEventLoop") -> None:
        """The first event loop keeps the client's connections, which would fail on any other."""
        if not (self._can_copy and self.event_loop):
            self.event_loop = loop

    def check_may_block(self) -> None:
        """Refuse to hold up an event loop that the requests need."""
        if self._is_async and self.event_loop and not self._can_copy:
            import asyncio

            with suppress(RuntimeError):
                if asyncio.get_running_loop() is self.event_loop:
                    raise CellhostError("This would block the event loop of your `http_client`. Use arun or astream.")

    def send(
        self,
        form: RequestForm,
        body: bytes,
        stream: bool,
        reply: Reply,
        helper: waiting.Waiter,
        loop: "AbstractEventLoop | None",
    ) -> None:
        """Fill in `reply`, or raise `ModelError` or `RunCancelledError`. `loop` is the run's own, if it has one."""
        from httpx2 import Response

        prefix = f"/deployments/{quote(form.model, safe='')}" if self._names_deployment else ""
        options = {"security": {"bearer_auth": True}, **form.client_options}
        post = {"path": f"{prefix}/chat/completions", "content": body, "stream": stream, "cast_to": Response}
        try:
            if not self._is_async:
                helper.run(lambda: self._post(post, options, reply, helper.cancellation))
            elif self._can_copy and not (loop and loop is self.event_loop and loop.is_running()):
                waiting.wait_async(self._post_apart(post, options, reply), loop, helper.cancellation)
            else:
                loop = loop or self.event_loop
                if not (loop and loop.is_running()):  # A kept connection would outlive this request's loop.
                    options["headers"] = {**(options.get("headers") or {}), "Connection": "close"}
                waiting.wait_async(_post_async(self.client, post, options, reply), loop, helper.cancellation)
        except self._failures as error:
            raise explain(error, self.client, form.model) from None

    def _post(self, post: dict[str, Any], options: dict[str, Any], reply: Reply, stop: Cancellation) -> None:
        from httpx2 import EventSource

        response: Response = self.client.post(**post, options=options)
        try:
            if not _is_stream(response):
                response.read()
                return reply.take_whole(response.text)
            for event in EventSource(response, max_event_size=None):
                if stop.cancelled:
                    raise waiting.RunCancelledError
                reply.take_chunk(event.data)
            reply.finish()
        finally:
            response.close()

    async def _post_apart(self, post: dict[str, Any], options: dict[str, Any], reply: Reply) -> None:
        """On a connection of its own, since the client's belong to an event loop that may be blocked or closed."""
        from openai import DefaultAsyncHttpxClient

        async with DefaultAsyncHttpxClient(verify=self._certificates) as connections:
            await _post_async(self.client.copy(http_client=connections), post, options, reply)

    @cached_property
    def _certificates(self) -> "SSLContext":
        """Loading them takes longer than the rest of a request."""
        from httpx2 import create_ssl_context

        return create_ssl_context()


async def _post_async(client: Any, post: dict[str, Any], options: dict[str, Any], reply: Reply) -> None:
    from httpx2 import EventSource

    response: Response = await client.post(**post, options=options)
    try:
        if not _is_stream(response):
            await response.aread()
            return reply.take_whole(response.text)
        async for event in EventSource(response, max_event_size=None):
            reply.take_chunk(event.data)
        reply.finish()
    finally:
        await response.aclose()


def _is_stream(response: "Response") -> bool:
    return response.headers.get("content-type", "").lower().startswith("text/event-stream")


def _members(fields: Mapping[str, Any]) -> bytes:
    """The fields that have a value, as more members of an open JSON object."""
    return b"".join(b",%b:%b" % (to_json(key), to_json(value)) for key, value in fields.items() if value is not None)
