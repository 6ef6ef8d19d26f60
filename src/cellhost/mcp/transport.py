"""How to reach one server, on stdio or HTTP, and how to say why that failed."""

import os
import shutil
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
import httpx2
from mcp import MCPError, types
from mcp.client.stdio import StdioServerParameters, get_default_environment, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from cellhost.errors import CellhostError, shorten
from cellhost.mcp import TOO_LARGE
from cellhost.mcp.lines import largest_message
from cellhost.mcp.server_process import GRACE_SECONDS, streams_of
from cellhost.records.secrets import Secrets
from cellhost.records.settings import McpServerSettings, Settings
from cellhost.records.variables import REFERENCE
from cellhost.sandbox.log import WorkerLog
from cellhost.sandbox.path_rules import search_path
from cellhost.sandbox.policy import log_file
from cellhost.sandbox.program import ChildProgram, Program
from cellhost.settings.secrets import secrets_of
from cellhost.system import forks

_CONNECT_SECONDS = 30
_WORDS_KEY = "cellhost/message"


class Transport:
    def __init__(self, name: str, config: McpServerSettings, settings: Callable[[], Settings]) -> None:
        self._name = name
        self._config = config
        self._settings = settings
        self._log: WorkerLog | None = None
        self._refusal = ""

    @asynccontextmanager
    async def open(self, on_closed: Callable[[], None]) -> AsyncIterator[Any]:
        """A transport for the SDK's client, which itself tells nobody when a server hangs up."""

        async def relay() -> None:
            with sender:
                try:
                    async for message in incoming:
                        await sender.send(_out_of_spans(message))
                except (anyio.BrokenResourceError, anyio.ClosedResourceError):
                    return  # It is our end that closed.
            on_closed()

        variables = self._settings().variables
        if unset := [name for name in REFERENCE.findall(repr(self._config)) if name not in variables]:
            raise CellhostError(f"Its settings use ${{{unset[0]}}}, which isn't set.{variables.unread_note()}")
        sender, receiver = anyio.create_memory_object_stream[Any]()
        transport = self._on_http(self._config.url) if self._config.url else self._on_stdio()
        async with transport as (incoming, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(relay)
            with receiver:
                yield receiver, outgoing
            tasks.cancel_scope.cancel()

    def explain(self, error: BaseException) -> str:
        """Sentences for the user and the model, without any key from the server's settings."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, CellhostError):
            text = str(error)
        elif self._refusal:
            text = f"It answered {self._refusal}. Check its `url` and `headers`."
        elif isinstance(error, TimeoutError):
            text = "It didn't answer in time (sandbox.timeout)."
        elif isinstance(error, httpx2.HTTPError | httpx2.InvalidURL):
            text = f"Its `url` can't be reached: {str(error).rstrip('.') or type(error).__name__}."
        elif isinstance(error, ConnectionError | ConnectionClosedError):
            output = self._log.last_words() if self._log else ""
            text = "It closed the connection." + (f" Its last output: {output[-500:]}" if output else "")
        else:
            data = error.data if isinstance(error, MCPError) and isinstance(error.data, dict) else {}
            text = f"{str(data.get(_WORDS_KEY, error)).rstrip('.') or type(error).__name__}."
        return shorten(Secrets(*secrets_of(self._settings())).mask(text), 2000)

    @asynccontextmanager
    async def _on_stdio(self) -> AsyncIterator[Any]:
        """Only PATH, HOME and the like are passed on, so the host's keys stay here unless `env` names them."""
        settings = self._settings()
        expand = settings.variables.expand
        program = os.path.expanduser(expand(self._config.command))
        environment = {"PATH": search_path(settings)} | expand(self._config.env)
        if not shutil.which(settings.home / program if os.sep in program else program, path=environment.get("PATH")):
            split = " Put its arguments in `args`." if " " in program and shutil.which(program.split(" ")[0]) else ""
            raise CellhostError(f"Can't run {self._config.command!r}: there is no such executable file.{split}")
        arguments = expand(self._config.args)
        if sys.platform == "win32":  # It has no forks or process groups, and the SDK uses a job object.
            reading, writing = os.pipe()
            self._keep_log(reading, settings)
            parameters = StdioServerParameters(command=program, args=arguments, env=environment, cwd=settings.home)
            with open(writing, "w") as errors:
                async with stdio_client(parameters, errors) as streams:
                    errors.close()
                    yield streams
        else:
            with self._start([program, *arguments], environment, settings) as server:
                with forks.postponed:
                    forks.withhold(reading := os.dup(server.stderr.fileno()))
                log = self._keep_log(reading, settings)
                async with streams_of(server, log, largest_message(settings.limits.result_mb)) as streams:
                    yield streams

    def _start(self, command: list[str], environment: dict[str, str], settings: Settings) -> Program:
        """A server has no policy, and so runs with the user's rights."""
        environment = get_default_environment() | environment
        try:
            return ChildProgram(command, grace=GRACE_SECONDS, env=environment, cwd=settings.home)
        except OSError as error:
            raise CellhostError(f"Can't run {command[0]!r}: {error.strerror}.") from None

    def _keep_log(self, fd: int, settings: Settings) -> WorkerLog:
        self._log = WorkerLog(self._name, log_file(settings, "mcp", self._name), fd, secrets_of(settings))
        return self._log

    @asynccontextmanager
    async def _on_http(self, url: str) -> AsyncIterator[Any]:
        self._refusal = ""
        settings = self._settings()
        expand = settings.variables.expand
        client = httpx2.AsyncClient(
            headers={name: value.strip() for name, value in expand(self._config.headers).items()},
            timeout=httpx2.Timeout(_CONNECT_SECONDS, read=None, pool=None),
            event_hooks={"response": [self._note_status, self._bound]},
        )
        client.headers["Accept-Encoding"] = "identity"  # The limit counts bytes as they arrive.
        largest = largest_message(settings.limits.result_mb)
        transport = streamable_http_client(expand(url), http_client=client, max_sse_event_size=largest)
        async with client, transport as streams:
            yield streams

    async def _note_status(self, response: httpx2.Response) -> None:
        """The SDK reports every refusal alike, though a 401 and a 404 have different cures."""
        if response.request.method == "POST":
            refused = response.is_error and response.status_code != httpx2.codes.BAD_REQUEST
            self._refusal = f"{response.status_code} {response.reason_phrase}" if refused else ""

    async def _bound(self, response: httpx2.Response) -> None:
        if response.request.method == "POST" and isinstance(response.stream, httpx2.AsyncByteStream):
            response.stream = _BoundedBody(response.stream, largest_message(self._settings().limits.result_mb))


class _BoundedBody(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream, limit: int) -> None:
        self._body = body
        self._left = limit

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._body:
            self._left -= len(chunk)
            if self._left < 0:
                raise _TooLargeError(TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


class _TooLargeError(httpx2.SSEError, httpx2.StreamError):
    """These are the errors for which the SDK fails one request, on an event stream and in a plain body."""


def _out_of_spans(incoming: Any) -> Any:
    """The SDK puts an error's message in its span, and a server's message often quotes the arguments."""
    if isinstance(reply := getattr(incoming, "message", None), types.JSONRPCError):
        error = reply.error
        error.data = (error.data if isinstance(error.data, dict) else {}) | {_WORDS_KEY: error.message}
        error.message = "Refused"
    return incoming
