"""How to reach one server, on stdio or HTTP, and how to say why that failed."""

import os
import re
import shutil
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import anyio
import httpx2
from mcp import MCPError, types
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from cellhost.errors import CellhostError, shorten
from cellhost.mcp import tether
from cellhost.records.policies import MEGABYTE
from cellhost.sandbox.log import WorkerLog
from cellhost.sandbox.policy import log_file
from cellhost.settings.model import McpServerSettings, Settings
from cellhost.settings.reading import expand_variables

_CONNECT_SECONDS = 30
_SHORTEST_SECRET = 6
_WORDS_KEY = "cellhost/message"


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
                        await sender.send(_out_of_spans(message))
                except (anyio.BrokenResourceError, anyio.ClosedResourceError):
                    return  # It is our end that closed.
            on_closed()

        if unset := [name for name in self._variables() if name not in os.environ]:
            raise CellhostError(f"Its settings use ${{{unset[0]}}}, which isn't set in the host's environment.")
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
            text = "It closed the connection." + (f" Its last output: {self._redact(output)[-500:]}" if output else "")
        else:
            data = error.data if isinstance(error, MCPError) and isinstance(error.data, dict) else {}
            text = f"{str(data.get(_WORDS_KEY, error)).rstrip('.') or type(error).__name__}."
        return shorten(self._redact(text), 2000)

    @asynccontextmanager
    async def _on_stdio(self) -> AsyncIterator[Any]:
        """The SDK passes on only PATH, HOME and the like, so the host's keys stay here unless `env` names them."""
        settings = self._settings()
        program, environment = (
            os.path.expanduser(expand_variables(self._config.command)),
            expand_variables(self._config.env),
        )
        if not shutil.which(settings.home / program if os.sep in program else program, path=environment.get("PATH")):
            split = " Put its arguments in `args`." if " " in program and shutil.which(program.split(" ")[0]) else ""
            raise CellhostError(f"Can't run {self._config.command!r}: there is no such executable file.{split}")
        # On Windows the SDK does the tether's work with a job object.
        prefix = [] if sys.platform == "win32" else [sys.executable, "-I", "-S", tether.__file__]
        line: list[str] = [*prefix, program, *expand_variables(self._config.args)]
        parameters = StdioServerParameters(command=line[0], args=line[1:], env=environment, cwd=settings.home)
        reading, writing = os.pipe()
        self._log = WorkerLog(self._name, log_file(settings, "mcp", self._name), reading)
        with open(writing, "w") as errors:
            async with stdio_client(parameters, errors) as streams:
                errors.close()
                yield streams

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

    def _variables(self) -> list[str]:
        return re.findall(r"\$\{(\w+)\}", repr(self._config))

    def _redact(self, text: str) -> str:
        config = self._config
        labels = {f"${{{name}}}": f"${{{name}}}" for name in self._variables()}
        for name, value in (config.env | config.headers | {"url": config.url or ""}).items():
            labels.setdefault(value, f"<{name}>")
        for value in config.headers.values():
            labels.setdefault(value.partition(" ")[2], "<credentials>")  # What follows `Bearer`.
        secrets = {expand_variables(value).strip(): label for value, label in labels.items()}
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, secrets[secret])
        return text


def _out_of_spans(incoming: Any) -> Any:
    """The SDK puts an error's message in its span, and a server's message often quotes the arguments."""
    if isinstance(reply := getattr(incoming, "message", None), types.JSONRPCError):
        error = reply.error
        error.data = (error.data if isinstance(error.data, dict) else {}) | {_WORDS_KEY: error.message}
        error.message = "Refused"
    return incoming
