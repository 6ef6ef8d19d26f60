"""A reply of the Responses API, from a whole body or from the events of a stream."""

import json
from typing import Any

from msgspec import Struct

from cellhost.models.base import Ending, ModelResponse
from cellhost.models.failures import BadReplyError, decoded
from cellhost.models.messages import Json, ToolCall, without
from cellhost.records.models import Usage

_WHAT = "a reply of the Responses API"
_TEXT_EVENTS = ("response.output_text.delta", "response.refusal.delta")
_REASONING_EVENTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class _TokenDetails(Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Counts(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _TokenDetails | None = None
    output_tokens_details: _TokenDetails | None = None


class _Body(Struct):
    id: str | None = None
    model: str | None = None
    status: str | None = None
    incomplete_details: dict[str, Any] | None = None
    output: list[Json] | None = None
    usage: _Counts | None = None
    error: Any = None


class _Event(Struct):
    type: str = ""
    delta: Any = None
    item: Json | None = None
    response: _Body | None = None
    summary_index: int | None = None
    message: Any = None
    code: Any = None
    error: Any = None


class ResponsesReader:
    def __init__(self, response: ModelResponse) -> None:
        self._response = response
        self._items: list[Json] = []
        self._last: _Body | None = None
        self._told_reasoning = False

    def read_whole(self, body: str) -> None:
        self._last = decoded(body, _Body, _WHAT)
        if self._last.output is None and not self._last.error:
            raise BadReplyError(f"this isn't {_WHAT}: {body}")
        self.finish()

    def read_event(self, data: str) -> None:
        if data in ("", "[DONE]"):
            return
        event = decoded(data, _Event, _WHAT)
        if event.type in _TEXT_EVENTS:
            self._response.add_text(str(event.delta or ""))
        elif event.type in _REASONING_EVENTS:
            self._told_reasoning = True
            self._response.add_reasoning(str(event.delta or ""))
        elif event.type == "response.reasoning_summary_part.added" and event.summary_index:
            self._response.add_reasoning("\n\n")
        elif event.type == "response.output_item.added" and (event.item or {}).get("type") == "message":
            self._response.add_text("\n\n" if self._response.text else "")
        elif event.type == "response.output_item.done" and event.item:
            self._items.append(event.item)
        elif event.type in _LAST_EVENTS:
            self._last = event.response or _Body()
        elif event.error or event.type == "error":
            raise BadReplyError(event.error or {"message": event.message, "code": event.code})

    def finish(self) -> None:
        response, body = self._response, self._last
        if body is None:
            raise BadReplyError("the stream ended early")
        response.id, response.model = body.id, body.model
        response.usage = _usage(body.usage) if body.usage else None
        if isinstance(body.error, dict) and body.error.get("code") == "server_error":
            response.ending, response.finish_reason = "failed", "server_error"
            return
        if body.error:
            raise BadReplyError(body.error)
        # A server may leave an item out of either: the last event's list, or the events of finished items.
        items = max(self._items, body.output or [], key=len)
        if not self._told_reasoning:
            response.add_reasoning("\n\n".join(_texts(items, "reasoning", "summary", "content")))
        if not response.text:
            said = ("".join(_texts([item], "message", "content")) for item in items)
            response.add_text("\n\n".join(filter(None, said)))
        response.calls = [_call(item) for item in items if item.get("type") == "function_call"]
        response.native = _to_send_back(items)
        response.finish_reason = str((body.incomplete_details or {}).get("reason") or body.status or "completed")
        response.ending = _ending(body.status, response.finish_reason)


def _usage(counts: _Counts) -> Usage:
    cached = (counts.input_tokens_details or _TokenDetails()).cached_tokens
    reasoning = (counts.output_tokens_details or _TokenDetails()).reasoning_tokens
    return Usage(counts.input_tokens or 0, counts.output_tokens or 0, cached or 0, reasoning or 0)


def _ending(status: str | None, reason: str) -> Ending:
    if status == "incomplete":
        return "content_filter" if reason == "content_filter" else "length"
    return "done" if status in (None, "completed") else "failed"


def _texts(items: list[Json], kind: str, *keys: str) -> list[str]:
    lists = [item.get(key) for item in items if item.get("type") == kind for key in keys]
    parts = [part for listed in lists if isinstance(listed, list) for part in listed if isinstance(part, dict)]
    return [str(text) for part in parts if (text := part.get("text") or part.get("refusal"))]


def _call(item: Json) -> ToolCall:
    arguments = item.get("arguments") or ""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(str(item.get("call_id") or ""), str(item.get("name") or ""), text)


def _to_send_back(items: list[Json]) -> list[Json] | None:
    """The items, if the server can take them all back.

    It has stored nothing, so reasoning must carry its content and be followed by what it led to. An item that it
    led to is refused without it, so otherwise the reply goes back as plain text and calls.
    """
    reasoning = [item for item in items if item.get("type") == "reasoning"]
    if not (items and all(item.get("type") for item in items)) or items[-1]["type"] == "reasoning":
        return None
    if not all(item.get("encrypted_content") or item.get("content") for item in reasoning):
        return None
    kept = [{key: value for key, value in item.items() if value is not None} for item in items]
    return [without(item, "arguments") if item["type"] == "function_call" else item for item in kept]
