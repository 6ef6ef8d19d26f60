"""How to reach one server, on stdio or HTTP, and how to say why that failed."""

import os
import re
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from cellhost.errors import CellhostError, shorten
from cellhost.sandbox.log import WorkerLog
from cellhost.sandbox.policy import log_file
from cellhost.settings.model import McpServerSettings, Settings
from cellhost.settings.reading import expand_variables
from cellhost.worker.protocol import MEGABYTE

_CONNECT_SECONDS = 30
_SHORTEST_SECRET = 6


class Endpoint:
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
                        await sender.send(message)
                except (anyio.BrokenResourceError, anyio.ClosedResourceError):
                    return  # It is our end that closed.
            on_closed()

        sender, receiver = anyio.create_memory_object_stream[Any]()
        transport = self._on_http(self._config.url) if self._config.url else self._on_stdio()
        async with transport as (incoming, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(relay)
            with receiver:
                yield receiver, outgoing
            tasks.cancel_scope.cancel()

    def explain(self, error: BaseException) -> str:
        """Sentences for the user and the model, without the keys that the settings took from the environment."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, CellhostError):
            text = str(error)
        elif self._refusal:
            text = f"{self._config.url} answered {self._refusal}. Check its `url` and `headers`."
        elif isinstance(error, TimeoutError):
            text = "It didn't answer in time (sandbox.timeout)."
        elif isinstance(error, httpx2.HTTPError | httpx2.InvalidURL):
            text = f"{self._config.url} can't be reached: {str(error).rstrip('.') or type(error).__name__}."
        elif isinstance(error, ConnectionError | ConnectionClosedError):
            output = self._log.last_words() if self._log else ""
            text = "It closed the connection." + (f" Its last output: {self._redact(output)[-500:]}" if output else "")
        else:
            text = f"{str(error).rstrip('.') or type(error).__name__}."
        return shorten(self._redact(text), 2000)

    @asynccontextmanager
    async def _on_stdio(self) -> AsyncIterator[Any]:
        """The SDK passes on only PATH, HOME and the like, so the host's keys stay here unless `env` names them."""
        settings = self._settings()
        command = os.path.expanduser(expand_variables(self._config.command))
        parameters = StdioServerParameters(
            command=command,
            args=expand_variables(self._config.args),
            env=expand_variables(self._config.env),
            cwd=settings.home,
        )
        reading, writing = os.pipe()
        self._log = WorkerLog(self._name, log_file(settings, "mcp", self._name), reading)
        with open(writing, "w") as errors:
            try:
                async with stdio_client(parameters, errors) as streams:
                    errors.close()
                    yield streams
            except OSError as error:
                split = " Put its arguments in `args`." if " " in command and shutil.which(command.split()[0]) else ""
                raise CellhostError(f"Can't run {self._config.command!r}: {error.strerror}.{split}") from None

    @asynccontextmanager
    async def _on_http(self, url: str) -> AsyncIterator[Any]:
        self._refusal = ""
        largest_event = int((2 * self._settings().limits.result_mb + 1) * MEGABYTE)  # Text, and structure too.
        client = httpx2.AsyncClient(
            headers={name: value.strip() for name, value in expand_variables(self._config.headers).items()},
            timeout=httpx2.Timeout(_CONNECT_SECONDS, read=None, pool=None),
            event_hooks={"response": [self._note_status]},
        )
        transport = streamable_http_client(expand_variables(url), http_client=client, max_sse_event_size=largest_event)
        async with client, transport as streams:
            yield streams

    async def _note_status(self, response: httpx2.Response) -> None:
        """The SDK reports every refusal alike, though a 401 and a 404 have different cures."""
        if response.request.method == "POST":
            refused = response.is_error and response.status_code != httpx2.codes.BAD_REQUEST
            self._refusal = f"{response.status_code} {response.reason_phrase}" if refused else ""

    def _redact(self, text: str) -> str:
        config = self._config
        for reference in re.findall(r"\$\{\w+\}", repr((config.url, config.args, config.env, config.headers))):
            if len(value := expand_variables(reference).strip()) >= _SHORTEST_SECRET:
                text = text.replace(value, reference)
        return text
