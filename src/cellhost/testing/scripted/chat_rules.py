"""What providers refuse in a Chat Completions request."""

from collections.abc import Iterator

from cellhost.testing.scripted import rules
from cellhost.testing.scripted.param_types import type_problems
from cellhost.testing.scripted.script import Json

_MAX_CALL_ID_CHARS = 40
_NO_TOOLS_WHILE_REASONING = ("gpt-5.4", "gpt-5.6", "gpt-6")
_REASON_ONLY_IF_ASKED = ("gpt-5.4",)
_ALWAYS_REASON = ("gpt-6-astra", "gpt-6.1-sol", "gpt-6.2", "gpt-6.3")


def request_problems(request: Json, max_tools: int, as_openai: bool) -> list[str]:
    from openai.types.chat.completion_create_params import CompletionCreateParamsBase

    fields = {key: value for key, value in request.items() if key != "stream"}
    if not as_openai and isinstance(messages := fields.get("messages"), list):
        fields["messages"] = [_without_own_parts(message) for message in messages]
    return (
        list(rules.common_problems(request, "messages"))
        or type_problems(fields, CompletionCreateParamsBase, extra_fields=not as_openai)
        or [
            *_tool_problems(request, max_tools),
            *_history_problems(request["messages"]),
            *_media_problems(request),
            *(_model_problems(request) if as_openai else ()),
        ]
    )


def parts(request: Json) -> Iterator[Json]:
    for message in request["messages"]:
        if isinstance(message.get("content"), list):
            yield from message["content"]


def _without_own_parts(message: Json) -> Json:
    """Servers take back the kinds of part that they write, as Mistral does its `thinking`."""
    match message:
        case {"role": "assistant", "content": list(content)}:
            return message | {"content": [part for part in content if part["type"] in ("text", "image_url", "file")]}
    return message


def _tool_problems(request: Json, max_tools: int) -> Iterator[str]:
    if request.get("tools") is None:
        yield from (f"`{key}` needs `tools`." for key in ("tool_choice", "parallel_tool_calls") if key in request)
        return
    yield from rules.tool_problems(request["tools"], max_tools)


def _model_problems(request: Json) -> Iterator[str]:
    model, effort = request["model"], request.get("reasoning_effort")
    if not (request.get("tools") and model.startswith(_NO_TOOLS_WHILE_REASONING)):
        return
    if effort == "none" and model.startswith(_ALWAYS_REASON):
        yield f"Unsupported value: 'reasoning_effort' does not support 'none' with {model}."
    elif effort != "none" and (effort or not model.startswith(_REASON_ONLY_IF_ASKED)):
        yield (
            f"Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        )


def _history_problems(messages: list[Json]) -> Iterator[str]:
    taken: set[str] = set()
    waiting: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] in waiting:
                waiting.remove(message["tool_call_id"])
            else:
                yield f"The result for {message['tool_call_id']!r} answers no open call."
        elif waiting:
            break
        if message.get("tool_calls") == []:
            yield "`tool_calls` can't be empty."
        if message.get("content") in (None, []) and not message.get("tool_calls"):
            yield "A message without calls needs `content`."
        for call in message.get("tool_calls") or ():
            yield from rules.call_problems(call["id"], call.get("function", {}), taken, _MAX_CALL_ID_CHARS)
            waiting.append(call["id"])
    if waiting:
        yield f"These calls have no result right after them: {waiting}."


def _media_problems(request: Json) -> Iterator[str]:
    for part in parts(request):
        if part["type"] == "image_url":
            yield from rules.image_problems(part["image_url"]["url"])
        elif part["type"] == "file":
            yield from rules.file_problems(part["file"])
            if (data := part["file"].get("file_data")) and not data.startswith("data:application/pdf;"):
                yield "A file must be application/pdf."
