"""A chat-completions server on loopback that follows a script, and refuses what providers refuse."""

import itertools
import json
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from cellhost.testing.request_rules import request_problems

if TYPE_CHECKING:
    from openai import AsyncOpenAI, OpenAI

Json = dict[str, Any]
_PIECE = 8
"""How many characters a streamed chunk carries."""


def tool_call(name: str, arguments: Mapping[str, Any] | str | None = None, /, **named: Any) -> Json:
    """One call, for a script. Text is sent as it is, even if it isn't JSON."""
    text = arguments if isinstance(arguments, str) else json.dumps({**(arguments or {}), **named})
    return {"type": "function", "function": {"name": name, "arguments": text}}


@dataclass(frozen=True)
class Reply:
    """An assistant message, sent as it is."""

    message: Json
    finish_reason: str | None = None
    usage: Json | None = field(
        default_factory=lambda: {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    )


@dataclass(frozen=True)
class Chunks:
    """A stream of exactly these chunks. A generator can pace them, or raise ConnectionError to break off."""

    chunks: Iterable[Json]


@dataclass(frozen=True)
class Refusal:
    """An HTTP error."""

    status: int
    message: str = "Refused."
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


Line: TypeAlias = "str | Json | list[Json] | Reply | Chunks | Refusal | Callable[[Json], Line]"


class ScriptedModel:
    """Answers each request with the script's next line, streamed if the request asks for that.

    A line is text, a `tool_call`, a list of them, a `Reply`, `Chunks`, a `Refusal`, or a function that
    takes the request's body and returns one of those.

    Args:
        then: The line for every request after the script ends. Without one, such a request is refused.
        max_tools: The most tools that one request may offer.
    """

    api_key = "scripted-key"

    def __init__(self, *script: Line, then: "Line | None" = None, max_tools: int = 128) -> None:
        self.requests: list[Json] = []
        """The body of each request so far."""
        self.refused: list[str] = []
        """Why requests broke the providers' rules."""
        self._script = deque(script)
        self._then = Refusal(400, "The script has ended.") if then is None else then
        self._max_tools = max_tools
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._server = _Server(self)
        self.base_url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def env(self) -> dict[str, str]:
        """The environment variables that point a default client here."""
        return {"OPENAI_BASE_URL": self.base_url, "OPENAI_API_KEY": self.api_key}

    @property
    def results(self) -> list[Any]:
        """The tool results in the latest request: each as JSON data, or as text if it was cut."""
        return [_data(item["content"]) for item in self.requests[-1]["messages"] if item["role"] == "tool"]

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

    def _answer(self, request: Json) -> Reply | Chunks | Refusal:
        with self._lock:
            self.requests.append(request)
            if found := request_problems(request, self._max_tools):
                self.refused += found
                return Refusal(400, " ".join(found))
            line = self._script.popleft() if self._script else self._then
        while callable(line):
            line = line(request)
        if isinstance(line, str):
            return Reply({"role": "assistant", "content": line})
        if isinstance(line, dict | list):
            calls = [line] if isinstance(line, dict) else line
            calls = [{"id": f"call_{next(self._numbers)}"} | call for call in calls]
            return Reply({"role": "assistant", "content": None, "tool_calls": calls})
        return line


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, model: ScriptedModel) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = model._answer


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):  # A cancelled run hangs up.
            super().handle()

    def log_message(self, *_: Any) -> None:
        pass

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            known = self.path.partition("?")[0].endswith("/chat/completions")
            answer = self.server.answer(request) if known else Refusal(404, f"There is no {self.path}.")
        except Exception as error:  # As a 400 it reaches the test at once, with no retries.
            answer = Refusal(400, f"The script raised {error!r}")
        if isinstance(answer, Refusal):
            self._send(answer.status, {"error": {"message": answer.message, "code": answer.code}}, answer.headers)
        elif isinstance(answer, Chunks):
            self._stream(answer.chunks)
        elif request.get("stream"):
            self._stream(_chunks(answer, request))
        else:
            choice = {"index": 0, "message": answer.message, "finish_reason": _finish_reason(answer)}
            self._send(200, _envelope(request, "chat.completion", [choice]) | {"usage": answer.usage}, {})

    def _begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, status: int, body: Json, headers: Mapping[str, str]) -> None:
        data = json.dumps(body).encode()
        self._begin(status, {"Content-Type": "application/json", "Content-Length": str(len(data)), **headers})
        self.wfile.write(data)

    def _stream(self, chunks: Iterable[Json]) -> None:
        self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for data in itertools.chain(map(json.dumps, chunks), ["[DONE]"]):
            event = f"data: {data}\n\n".encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")


def _data(content: str) -> Any:
    try:
        return json.loads(content)
    except ValueError:
        return content


def _finish_reason(reply: Reply) -> str:
    return reply.finish_reason or ("tool_calls" if reply.message.get("tool_calls") else "stop")


def _envelope(request: Json, kind: str, choices: list[Json]) -> Json:
    return {"id": "chatcmpl-scripted", "object": kind, "created": 0, "model": request["model"], "choices": choices}


def _chunks(reply: Reply, request: Json) -> Iterator[Json]:
    def chunk(*choices: Json) -> Json:
        return _envelope(request, "chat.completion.chunk", list(choices))

    for delta in _deltas(reply.message):
        yield chunk({"index": 0, "delta": delta, "finish_reason": None})
    yield chunk({"index": 0, "delta": {}, "finish_reason": _finish_reason(reply)})
    if (request.get("stream_options") or {}).get("include_usage"):
        yield chunk() | {"usage": reply.usage}


def _deltas(message: Json) -> Iterator[Json]:
    for key, value in message.items():
        if key != "tool_calls":
            yield from ({key: piece} for piece in ([value] if key == "role" else _pieces(value)))
    for index, call in enumerate(message.get("tool_calls") or ()):
        first, *rest = _pieces(call["function"].get("arguments"))
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": first}}]}
        yield from ({"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in rest)


def _pieces(value: Any) -> list[Any]:
    if not (value and isinstance(value, str)):
        return [value]
    return [value[start : start + _PIECE] for start in range(0, len(value), _PIECE)]
