"""A model's reply, from a whole response or from the chunks of a stream."""

import json
from collections.abc import Callable
from typing import Any

import msgspec

from cellhost.agent.failures import BadReplyError
from cellhost.records.models import Usage

Json = dict[str, Any]

_LABELS = {"role", "id", "type", "index", "format", "channel"}
"""Fields that servers repeat in each chunk. Any other text arrives in pieces."""


class _Details(msgspec.Struct):
    cached_tokens: int | None = None


class _Counts(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None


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


class Reply:
    """Give it a response with `take_whole`, or each chunk with `take_chunk` and then call `finish`."""

    def __init__(self, on_text: Callable[[str], object]) -> None:
        self.message: Json = {}
        self.calls: list[Json] = []
        self.finish_reason: str | None = None
        self.usage: Usage | None = None
        self.id: str | None = None
        self.model: str | None = None
        self._on_text = on_text
        self._said: list[str] = []
        self._half = ""
        """The first half of a surrogate pair, whose second may be in the next chunk."""
        self._open_calls: dict[int | None, Json] = {}
        self._repeats_names = False
        self._ended = False

    @property
    def text(self) -> str:
        """What the model has said so far."""
        return "".join(self._said)

    def take_whole(self, body: str) -> None:
        choice = self._first_choice(body)
        if not choice or choice.message is None:
            raise BadReplyError(f"it has no message: {body}")
        self.message = choice.message
        self.calls = _calls_in(self.message)
        self._say(_text_in(self.message))

    def take_chunk(self, data: str) -> None:
        if data == "[DONE]":
            self._ended = True
        elif data and (choice := self._first_choice(data)) and choice.delta:
            for part in _calls_in(choice.delta):
                self._take_call(part)
            self._say_piece(_text_in(choice.delta))
            _merge(self.message, choice.delta)

    def finish(self) -> None:
        if not (self._ended or self.finish_reason):
            raise BadReplyError("the stream ended early")
        self._say(self._half)
        self.message, self.calls = _joined(self.message), _joined(self.calls)

    def _first_choice(self, text: str) -> _Choice | None:
        try:  # Unlike msgspec, `json` reads the half of a surrogate pair that a model's tokens can leave.
            body = msgspec.convert(json.loads(text), _Body, strict=False)
        except (ValueError, RecursionError, msgspec.ValidationError):
            raise BadReplyError(f"this isn't a chat completion: {text}") from None
        if body.error:
            raise BadReplyError(body.error.get("message", body.error) if isinstance(body.error, dict) else body.error)
        self.id, self.model = body.id or self.id, body.model or self.model
        if counts := body.usage:
            cached = counts.prompt_tokens_details.cached_tokens if counts.prompt_tokens_details else 0
            self.usage = Usage(counts.prompt_tokens or 0, counts.completion_tokens or 0, cached or 0)
        for choice in body.choices or ():
            if not choice.index:
                self.finish_reason = choice.finish_reason or self.finish_reason
                return choice
        return None

    def _say_piece(self, text: str) -> None:
        if self._half:
            text, self._half = _paired(self._half + text), ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        self._say(text)

    def _say(self, text: str) -> None:
        if text:
            self._said.append(text := text.encode(errors="replace").decode())
            self._on_text(text)

    def _take_call(self, part: Json) -> None:
        """Add to the call that this part continues. Servers leave out, or reuse, both `index` and `id`."""
        index = part.pop("index", None)
        function = part["function"]
        if function.get("arguments") and not isinstance(function["arguments"], str):
            function["arguments"] = json.dumps(function["arguments"])  # Merging would drop nulls and join items.
        known = [call for call in self.calls if call.get("id") == part["id"]] if part.get("id") else []
        call = self._open_calls.get(index)
        if known and (index is None or call) and not any(call is other for other in known):
            call = known[-1]
        elif call is None and not (function.get("name") or part.get("id")) and self.calls:
            call = self.calls[-1]
        if call is None or _starts_another(call, part, self._repeats_names):
            self.calls.append(call := {"function": {}})
        self._open_calls[index] = call
        if function.get("name") == _joined(call["function"].get("name")):
            self._repeats_names |= bool(function.pop("name", None))
        _merge(call, part)


def _text_in(message: Json) -> str:
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, list):
        return "".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return str(content)


def _paired(text: str) -> str:
    """With each surrogate pair that two chunks shared made one character again."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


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
        return _paired("".join(value))
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    return [_joined(item) for item in value] if isinstance(value, list) else value
