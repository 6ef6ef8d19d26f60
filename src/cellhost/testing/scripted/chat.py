"""The Chat Completions wire."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from cellhost.testing.scripted import chat_rules
from cellhost.testing.scripted.script import Json, Reply, pieces


@dataclass(frozen=True)
class ChatWire:
    max_tools: int
    as_openai: bool

    def problems(self, request: Json) -> list[str]:
        return chat_rules.request_problems(request, self.max_tools, self.as_openai)

    def body(self, reply: Reply, request: Json) -> Json:
        choice = {"index": 0, "message": _message(reply), "finish_reason": _finish_reason(reply)}
        return _envelope(request, "chat.completion", [choice]) | {"usage": reply.usage}

    def chunks(self, reply: Reply, request: Json) -> Iterator[Json]:
        def chunk(*choices: Json) -> Json:
            return _envelope(request, "chat.completion.chunk", list(choices))

        for delta in _deltas(_message(reply)):
            yield chunk({"index": 0, "delta": delta, "finish_reason": None})
        yield chunk({"index": 0, "delta": {}, "finish_reason": _finish_reason(reply)})
        if (request.get("stream_options") or {}).get("include_usage"):
            yield chunk() | {"usage": reply.usage}

    def events(self, chunks: Iterable[Json], request: Json) -> Iterator[str]:
        yield from (f"data: {json.dumps(chunk)}" for chunk in chunks)
        yield "data: [DONE]"

    def results(self, request: Json) -> list[Any]:
        return [message["content"] for message in request["messages"] if message["role"] == "tool"]

    def image_urls(self, request: Json) -> list[str]:
        return [part["image_url"]["url"] for part in chat_rules.parts(request) if part["type"] == "image_url"]


def _message(reply: Reply) -> Json:
    return {"reasoning_content": reply.reasoning} | reply.message if reply.reasoning else reply.message


def _finish_reason(reply: Reply) -> str:
    return reply.finish_reason or ("tool_calls" if reply.message.get("tool_calls") else "stop")


def _envelope(request: Json, kind: str, choices: list[Json]) -> Json:
    return {"id": "chatcmpl-scripted", "object": kind, "created": 0, "model": request["model"], "choices": choices}


def _deltas(message: Json) -> Iterator[Json]:
    for key, value in message.items():
        if key != "tool_calls":
            yield from ({key: piece} for piece in ([value] if key == "role" else pieces(value)))
    for index, call in enumerate(message.get("tool_calls") or ()):
        first, *rest = pieces(call["function"].get("arguments"))
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": first}}]}
        yield from ({"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in rest)
