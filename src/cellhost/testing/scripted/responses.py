"""The Responses wire."""

import json
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from cellhost.testing.scripted import responses_rules
from cellhost.testing.scripted.responses_rules import Issued, items, parts
from cellhost.testing.scripted.script import Json, Reply, pieces

_STATUSES = {None: "completed", "stop": "completed", "tool_calls": "completed", "error": "failed"}
"""By a reply's `finish_reason`. Any other leaves the response incomplete."""


@dataclass(frozen=True)
class ResponsesWire:
    max_tools: int
    issued: Issued = field(default_factory=Issued)

    def problems(self, request: Json) -> list[str]:
        return responses_rules.request_problems(request, self.max_tools, self.issued)

    def body(self, reply: Reply, request: Json) -> Json:
        status = _STATUSES.get(reply.finish_reason, "incomplete")
        output = list(_output(reply))
        if output and status != "completed":
            output[-1]["status"] = "incomplete"
        self.issued.add(request["model"], output)
        reason = "max_output_tokens" if reply.finish_reason == "length" else reply.finish_reason
        return {
            "id": _new_id("resp"),
            "object": "response",
            "created_at": 0,
            "model": request["model"],
            "status": status,
            "error": {"code": "server_error", "message": "The model failed."} if status == "failed" else None,
            "incomplete_details": {"reason": reason} if status == "incomplete" else None,
            "output": output,
            "parallel_tool_calls": request.get("parallel_tool_calls") is not False,
            "tool_choice": request.get("tool_choice", "auto"),
            "tools": request.get("tools", []),
            "usage": reply.usage and _usage(reply.usage),
        }

    def chunks(self, reply: Reply, request: Json) -> Iterator[Json]:
        for number, event in enumerate(_response_events(self.body(reply, request))):
            yield event | {"type": f"response.{event['type']}", "sequence_number": number}

    def events(self, chunks: Iterable[Json], request: Json) -> Iterator[str]:
        done: list[Json] = []
        for chunk in chunks:
            # The reasoning in a script's own events may come back too.
            match chunk:
                case {"type": "response.output_item.done", "item": dict(item)}:
                    done.append(item)
                    self.issued.add(request["model"], done)
                case {"response": {"output": list(output)}}:
                    self.issued.add(request["model"], (item for item in output if isinstance(item, dict)))
            name = f"event: {chunk['type']}\n" if isinstance(chunk, dict) and "type" in chunk else ""
            yield f"{name}data: {json.dumps(chunk)}"

    def results(self, request: Json) -> list[Any]:
        return [item["output"] for item in items(request) if item["type"] == "function_call_output"]

    def image_urls(self, request: Json) -> list[str]:
        images = (part for item in items(request) for part in parts(item) if part["type"] == "input_image")
        return [image.get("image_url") or "" for image in images]


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


def _output(reply: Reply) -> Iterator[Json]:
    if reply.reasoning is not None:
        summary = [{"type": "summary_text", "text": reply.reasoning}] if reply.reasoning else []
        yield {"type": "reasoning", "id": _new_id("rs"), "summary": summary, "encrypted_content": _new_id("gAAAA")}
    if content := list(_content(reply.message)):
        yield {"type": "message", "id": _new_id("msg"), "status": "completed", "role": "assistant", "content": content}
    for call in reply.message.get("tool_calls") or ():
        item = {"type": "function_call", "id": _new_id("fc"), "status": "completed"}
        yield item | {"call_id": call.get("id", _new_id("call"))} | call["function"]


def _content(message: Json) -> Iterator[Json]:
    content = message.get("content")
    for part in [{"text": content}] if isinstance(content, str) else content or ():
        if "text" in part:
            yield {"type": "output_text", "text": part["text"], "annotations": [], "logprobs": []}
    if refusal := message.get("refusal"):
        yield {"type": "refusal", "refusal": refusal}


def _usage(usage: Json) -> Json:
    if "input_tokens" in usage:
        return usage
    given, written = usage.get("prompt_tokens", 0), usage.get("completion_tokens", 0)
    return {
        "input_tokens": given,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0} | usage.get("prompt_tokens_details", {}),
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": 0} | usage.get("completion_tokens_details", {}),
        "total_tokens": usage.get("total_tokens", given + written),
    }


def _response_events(response: Json) -> Iterator[Json]:
    begun: Json = response | {"status": "in_progress", "output": []}
    begun |= dict.fromkeys(["usage", "error", "incomplete_details"])
    yield {"type": "created", "response": begun}
    yield {"type": "in_progress", "response": begun}
    for index, item in enumerate(response["output"]):
        empty, events = _item_events(item)
        yield {"type": "output_item.added", "output_index": index, "item": item | empty}
        yield from (event | {"output_index": index, "item_id": item["id"]} for event in events)
        yield {"type": "output_item.done", "output_index": index, "item": item}
    yield {"type": response["status"], "response": response}


def _item_events(item: Json) -> tuple[Json, Iterable[Json]]:
    """How the item differs when it begins, and the events that fill it in."""
    if item["type"] == "reasoning":
        events = _part_events(item["summary"], "reasoning_summary_part", "summary_index")
        return {"summary": [], "encrypted_content": None}, events
    if item["type"] == "message":
        return {"content": [], "status": "in_progress"}, _part_events(item["content"], "content_part", "content_index")
    *deltas, done = _text_events("function_call_arguments", item, "arguments")
    return {"arguments": "", "status": "in_progress"}, [*deltas, done | {"name": item.get("name")}]


def _part_events(parts: list[Json], name: str, index_field: str) -> Iterator[Json]:
    for index, part in enumerate(parts):
        kind = "reasoning_summary_text" if part["type"] == "summary_text" else part["type"]
        text_field = "refusal" if kind == "refusal" else "text"
        extra: Json = {"logprobs": []} if kind == "output_text" else {}
        yield {"type": f"{name}.added", index_field: index, "part": part | {text_field: ""}}
        yield from (event | extra | {index_field: index} for event in _text_events(kind, part, text_field))
        yield {"type": f"{name}.done", index_field: index, "part": part}


def _text_events(name: str, holder: Json, text_field: str) -> Iterator[Json]:
    text = holder.get(text_field)
    yield from ({"type": f"{name}.delta", "delta": piece} for piece in pieces(text) if piece)
    yield {"type": f"{name}.done", text_field: text}
