"""A reply of the Chat Completions API, from a whole body or from the chunks of a stream."""

import json
import re
from typing import Any

import msgspec

from cellhost.models.base import Ending, ModelResponse, join_surrogates
from cellhost.models.chat_format import from_chat, text_in
from cellhost.models.failures import BadReplyError, decoded
from cellhost.models.messages import Json
from cellhost.records.models import Usage

_ENDINGS: dict[Ending, re.Pattern[str]] = {
    "failed": re.compile("error|malformed|unexpected|abort|insufficient"),
    "length": re.compile("length|max_(?:output_)?tokens|context_window"),
    "content_filter": re.compile("filter|safety|recitation|prohibited|blocklist|spii|refusal|guardrail|sensitive"),
    "done": re.compile("^$|stop|eos|end|tool|function"),
}
"""Each server has its own words for how a reply ended."""
_LABELS = {"role", "id", "type", "index", "format", "channel"}
"""Fields that servers repeat in each chunk. Any other text arrives in pieces."""


class _Details(msgspec.Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Counts(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Choice(msgspec.Struct):
    index: int | None = None
    message: Json | None = None
    delta: Json | None = None
    finish_reason: str | None = None


class _Body(msgspec.Struct):
    id: str | None = None
    model: str | None = None
    choices: list[_Choice] | None = None
    usage: _Counts | None = None
    error: Any = None


class _Text(list[str]):
    """The pieces of a streamed text, which are joined once at the end."""


class ChatReader:
    def __init__(self, response: ModelResponse) -> None:
        self._response = response
        self._message: Json = {}
        self._calls: list[Json] = []
        self._open_calls: dict[int | str | None, Json] = {}
        self._repeats_names = False
        self._ended = False

    def read_whole(self, body: str) -> None:
        choice = self._first_choice(body)
        if not choice or (choice.message is None and not choice.finish_reason):
            raise BadReplyError(f"it has no message: {body}")
        message = choice.message or {}
        calls = _calls_in(message)
        self._tell(message)
        self._conclude(message, calls)

    def read_event(self, data: str) -> None:
        if data == "[DONE]":
            self._ended = True
        elif data and (choice := self._first_choice(data)) and choice.delta:
            for part in _calls_in(choice.delta):
                self._take_call(part)
            self._tell(choice.delta)
            _merge(self._message, choice.delta)

    def finish(self) -> None:
        if not (self._ended or self._response.finish_reason):
            raise BadReplyError("the stream ended early")
        self._conclude(_joined(self._message), _joined(self._calls))

    def _first_choice(self, text: str) -> _Choice | None:
        response, body = self._response, decoded(text, _Body, "a chat completion")
        if body.error:
            raise BadReplyError(body.error)
        response.id, response.model = body.id or response.id, body.model or response.model
        if counts := body.usage:
            cached = (counts.prompt_tokens_details or _Details()).cached_tokens
            reasoning = (counts.completion_tokens_details or _Details()).reasoning_tokens
            response.usage = Usage(
                counts.prompt_tokens or 0, counts.completion_tokens or 0, cached or 0, reasoning or 0
            )
        for choice in body.choices or ():
            if not choice.index:
                response.finish_reason = choice.finish_reason or response.finish_reason
                return choice
        return None

    def _tell(self, message: Json) -> None:
        self._response.add_reasoning(_reasoning_in(message))
        self._response.add_text(text_in(message))

    def _conclude(self, message: Json, calls: list[Json]) -> None:
        response, whole = self._response, from_chat(message | {"role": "assistant", "tool_calls": calls})
        response.calls, response.native = list(whole.calls), whole.native
        reason = (response.finish_reason or "").lower()
        unknown: Ending = "done" if response.text or calls else "failed"
        response.ending = next((ending for ending, words in _ENDINGS.items() if words.search(reason)), unknown)

    def _take_call(self, part: Json) -> None:
        """Add to the call that this part continues. Servers leave out, or reuse, both `index` and `id`."""
        index = given if isinstance(given := part.pop("index", None), int | str) else None
        function = part["function"]
        if function.get("arguments") and not isinstance(function["arguments"], str):
            function["arguments"] = json.dumps(function["arguments"])  # Merging would drop nulls and join items.
        known = [call for call in self._calls if call.get("id") == part["id"]] if part.get("id") else []
        call = self._open_calls.get(index)
        if known and (index is None or call) and not any(call is other for other in known):
            call = known[-1]
        elif call is None and not (function.get("name") or part.get("id")) and self._calls:
            call = self._calls[-1]
        if call is None or _starts_another(call, part, self._repeats_names):
            self._calls.append(call := {"function": {}})
        self._open_calls[index] = call
        if function.get("name") == _joined(call["function"].get("name")):
            self._repeats_names |= bool(function.pop("name", None))
        _merge(call, part)


def _reasoning_in(message: Json) -> str:
    """It is in a field of its own, or from Mistral in parts of the content."""
    if isinstance(text := message.get("reasoning_content") or message.get("reasoning"), str):
        return text
    parts = content if isinstance(content := message.get("content"), list) else ()
    return "".join(text_in({"content": part.get("thinking")}) for part in parts if isinstance(part, dict))


def _calls_in(message: Json) -> list[Json]:
    calls = message.pop("tool_calls", None) or []
    if not isinstance(calls, list) or not all(
        isinstance(call, dict) and isinstance(call.get("function") or {}, dict) for call in calls
    ):
        raise BadReplyError("its `tool_calls` are malformed")
    return [call | {"function": call.get("function") or {}} for call in calls]


def _starts_another(call: Json, part: Json, repeats_names: bool) -> bool:
    name = part["function"].get("name")
    if not (name and call["function"].get("name")):
        return False
    if part.get("id") and call.get("id") and part["id"] != call["id"]:
        return True
    is_echo = name == _joined(call["function"]["name"]) and part["function"].get("arguments") in (None, "")
    if repeats_names and is_echo:  # Such a server's closing chunk would otherwise run the tool a second time.
        return False
    # With no id to go by, a name that follows whole arguments begins the next call.
    arguments = _joined(call["function"].get("arguments"))
    if not isinstance(arguments, str):
        return arguments is not None
    try:
        return arguments.rstrip().endswith("}") and json.loads(arguments) is not None
    except (ValueError, RecursionError):
        return False


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        held = whole.get(key)
        if key in _LABELS:
            whole[key] = value if held in (None, "") else held
        elif isinstance(value, str):
            if isinstance(held, _Text):
                held.append(value)
            elif isinstance(held, list) and key == "content":
                held += [{"type": "text", "text": value}] if value else []
            elif value or not held:
                whole[key] = _Text([value])
        elif isinstance(value, dict):
            _merge(held if isinstance(held, dict) else _put(whole, key, {}), value)
        elif isinstance(value, list):
            _merge_items(held if type(held) is list else _put(whole, key, []), value)
        elif value is not None:
            whole[key] = value


def _merge_items(whole: list[Any], items: list[Any]) -> None:
    """An item continues the last one if both have the same `index` and `type`."""
    for item in items:
        if not (isinstance(item, dict) and "index" in item):
            whole.append(item)
            continue
        last = whole[-1] if whole and isinstance(whole[-1], dict) else {}
        if last.get("index") != item["index"] or last.get("type") != item.get("type", last.get("type")):
            whole.append(last := {})
        _merge(last, item)


def _put(whole: Json, key: str, empty: Any) -> Any:
    whole[key] = empty
    return empty


def _joined(value: Any) -> Any:
    if isinstance(value, _Text):
        return join_surrogates("".join(value))
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    return [_joined(item) for item in value] if isinstance(value, list) else value
