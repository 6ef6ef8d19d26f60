"""What providers refuse in a chat-completions request."""

import json
import re
from collections.abc import Iterator
from typing import Any

from cellhost.schema.provider_rules import problems


def request_problems(request: dict[str, Any], max_tools: int) -> list[str]:
    found = [f"`{key}` is missing." for key in ("model", "messages") if not request.get(key)]
    if re.search("[\ud800-\udfff]", json.dumps(request, ensure_ascii=False)):
        found.append("The request has a lone surrogate.")
    if "stream_options" in request and not request.get("stream"):
        found.append("`stream_options` needs `stream`.")
    return [*found, *_tool_problems(request, max_tools), *_history_problems(request.get("messages") or [])]


def _tool_problems(request: dict[str, Any], max_tools: int) -> Iterator[str]:
    if "tools" not in request:
        yield from (f"`{key}` needs `tools`." for key in ("tool_choice", "parallel_tool_calls") if key in request)
        return
    tools = request["tools"]
    if not 1 <= len(tools) <= max_tools:
        yield f"`tools` must have 1 to {max_tools} items, not {len(tools)}."
    names = [tool.get("function", {}).get("name") for tool in tools]
    if len(set(names)) < len(names):
        yield "Two tools have one name."
    for name, tool in zip(names, tools, strict=True):
        yield from (f"{name}: {problem}" for problem in problems(tool))


def _history_problems(messages: list[dict[str, Any]]) -> Iterator[str]:
    seen: set[str] = set()
    waiting: list[str] = []
    for message in messages:
        if message.get("role") == "tool":
            if message.get("tool_call_id") in waiting:
                waiting.remove(message["tool_call_id"])
            else:
                yield f"The result for {message.get('tool_call_id')!r} answers no open call."
        elif waiting:
            break
        if message.get("tool_calls") == []:
            yield "`tool_calls` can't be empty."
        if message.get("content") is None and not message.get("tool_calls"):
            yield "A message without calls needs `content`."
        for call in message.get("tool_calls") or ():
            if not call.get("id") or call["id"] in seen:
                yield f"The call id {call.get('id')!r} is empty or taken."
            if call.get("type") != "function" or not re.fullmatch(r"[\w-]+", call["function"]["name"], re.ASCII):
                yield f"The call {call.get('id')!r} needs `type: function` and a legal name."
            if not _is_object_text(call["function"].get("arguments")):
                yield f"The arguments of {call.get('id')!r} aren't the JSON text of an object."
            seen.add(call.get("id"))
            waiting.append(call.get("id"))
    if waiting:
        yield f"These calls have no result right after them: {waiting}."


def _is_object_text(arguments: Any) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except (TypeError, ValueError):
        return False
