"""A model on loopback that follows a script on both of OpenAI's wires, and refuses what providers refuse."""

import itertools
import json
import threading
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from cellhost.testing.scripted.chat import ChatWire
from cellhost.testing.scripted.responses import ResponsesWire
from cellhost.testing.scripted.rules import read_data_url
from cellhost.testing.scripted.script import Chunks, Json, Line, Refusal, Reply, tool_call
from cellhost.testing.scripted.server import Answer, EventStream, Server
from cellhost.testing.scripted.wire import Wire

if TYPE_CHECKING:
    from openai import AsyncOpenAI, OpenAI

__all__ = ["Chunks", "Line", "Refusal", "Reply", "ScriptedModel", "tool_call"]


class ScriptedModel:
    """Answers each request with the script's next line, on the request's wire, and streamed if it asks for that.

    A line is text, a `tool_call`, a list of them, a `Reply`, `Chunks`, a `Refusal`, or a function that
    takes the request's body and returns one of those.

    Args:
        then: The line for every request after the script ends. Without one, such a request is refused.
        max_tools: The most tools that one request may offer.
        models: The names that `GET /models` lists. If there are any, a request for another model gets a 404.
        as_openai: Whether Chat Completions also refuses what most servers but OpenAI's take: unknown fields, and
            tools for a model that takes them only through Responses.
    """

    api_key = "scripted-key"

    def __init__(
        self,
        *script: Line,
        then: "Line | None" = None,
        max_tools: int = 128,
        models: Sequence[str] = (),
        as_openai: bool = False,
    ) -> None:
        self.requests: list[Json] = []
        """The body of each request so far."""
        self.paths: list[str] = []
        """The path of each of those requests."""
        self.refused: list[str] = []
        """Why requests broke the providers' rules."""
        self._script = deque(script)
        self._then = Refusal(400, "The script has ended.") if then is None else then
        self._models = models
        self._wires: dict[str, Wire] = {
            "/chat/completions": ChatWire(max_tools, as_openai),
            "/responses": ResponsesWire(max_tools),
        }
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._server = Server(self._answer)
        self.base_url = f"http://127.0.0.1:{self._server.server_port}/v1"

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that point a default client here."""
        return {"OPENAI_BASE_URL": self.base_url, "OPENAI_API_KEY": self.api_key}

    @property
    def results(self) -> list[Any]:
        """The tool results in the latest request: each as JSON data, or as text if it was cut."""
        return [_data(content) for content in self._wire(self.paths[-1]).results(self.requests[-1])]

    @property
    def images(self) -> list[bytes]:
        """The bytes of each image that the latest request holds, in prompts and in results."""
        urls = self._wire(self.paths[-1]).image_urls(self.requests[-1])
        return [image[1] for url in urls if (image := read_data_url(url))]

    def add(self, *script: Line) -> None:
        self._script.extend(script)

    def client(self, **options: Any) -> "OpenAI":
        from openai import OpenAI

        return OpenAI(base_url=self.base_url, api_key=self.api_key, **options)

    def async_client(self, **options: Any) -> "AsyncOpenAI":
        from openai import AsyncOpenAI

        return AsyncOpenAI(base_url=self.base_url, api_key=self.api_key, **options)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wire(self, path: str) -> Wire:
        return next(wire for ending, wire in self._wires.items() if path.endswith(ending))

    def _answer(self, path: str, request: Json | None) -> Answer:
        if request is None and path.endswith("/models"):
            models = [{"id": name, "object": "model", "created": 0, "owned_by": "scripted"} for name in self._models]
            return {"object": "list", "data": models}
        if request is None or not path.endswith(tuple(self._wires)):
            return Refusal(404, f"There is no {path}.")
        wire = self._wire(path)
        reply = self._resolve(self._next_line(path, request), request)
        if isinstance(reply, Refusal):
            return reply
        if isinstance(reply, Chunks):
            return EventStream(wire.events(reply.chunks, request))
        if request.get("stream"):
            return EventStream(wire.events(wire.chunks(reply, request), request))
        return wire.body(reply, request)

    def _next_line(self, path: str, request: Json) -> Line:
        with self._lock:
            self.paths.append(path)
            self.requests.append(request)
            if self._models and (name := request.get("model")) not in self._models:
                return Refusal(404, f"The model `{name}` does not exist.", "model_not_found")
            if found := self._wire(path).problems(request):
                self.refused += found
                return Refusal(400, " ".join(found))
            return self._script.popleft() if self._script else self._then

    def _resolve(self, line: Line, request: Json) -> Reply | Chunks | Refusal:
        while callable(line):
            line = line(request)
        if isinstance(line, str):
            return Reply({"role": "assistant", "content": line})
        if isinstance(line, dict | list):
            calls = [line] if isinstance(line, dict) else line
            calls = [{"id": f"call_{next(self._numbers)}"} | call for call in calls]
            return Reply({"role": "assistant", "content": None, "tool_calls": calls})
        return line


def _data(content: str | list[Json]) -> Any:
    text = content if isinstance(content, str) else next((part["text"] for part in content if "text" in part), "")
    try:
        return json.loads(text)
    except ValueError:
        return text
