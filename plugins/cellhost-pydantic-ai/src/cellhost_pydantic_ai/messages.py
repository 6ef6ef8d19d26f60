"""cellhost's messages and tools in pydantic-ai's form, and what is kept of its responses."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import (
    BinaryContent,
    FilePart,
    ImageUrl,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    SystemPromptPart,
    TextPart,
    ToolCallPart,
    ToolDefinition,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)

from cellhost.models import Message, Part

_RESPONSE = TypeAdapter(ModelResponse)
_KEPT_FIELDS = {
    "parts",
    "model_name",
    "provider_name",
    "provider_url",
    "provider_details",
    "canonical_system",
    "finish_reason",
    "metadata",
}


def tool_definition(tool: Mapping[str, Any]) -> ToolDefinition:
    function = tool["function"]
    return ToolDefinition(
        name=function["name"],
        description=function.get("description"),
        parameters_json_schema=function["parameters"],
        strict=bool(function.get("strict")),
    )


def history(messages: Sequence[Message]) -> list[ModelMessage]:
    converted: list[ModelMessage] = []
    waiting: list[ModelRequestPart] = []
    tool_names: dict[str, str] = {}
    for message in messages:
        if message.role != "assistant":
            waiting.append(_request_part(message, tool_names))
        elif message.text.strip() or message.calls:  # Providers refuse an empty message.
            converted += [ModelRequest(waiting), _response(message)]
            waiting = []
            tool_names |= {call.id: call.name for call in message.calls}
    return [*converted, ModelRequest(waiting)]


def native(response: ModelResponse) -> Any:
    """JSON data from which `history` makes the response again. The message itself holds the calls' arguments."""
    parts = [
        replace(part, args=None) if isinstance(part, ToolCallPart) else part
        for part in response.parts
        if not isinstance(part, FilePart)
    ]
    return _RESPONSE.dump_python(replace(response, parts=parts), mode="json", include=_KEPT_FIELDS, exclude_none=True)


def _response(message: Message) -> ModelResponse:
    calls = [ToolCallPart(call.name, call.arguments, call.id) for call in message.calls]
    try:
        kept = _RESPONSE.validate_python(message.native) if message.native else None
    except ValidationError:  # Another version of pydantic-ai wrote it.
        kept = None
    if not kept or len(kept.tool_calls) != len(calls):
        return ModelResponse([TextPart(message.text), *calls] if message.text.strip() else calls)
    for part, call in zip(kept.tool_calls, message.calls, strict=True):  # The loop may have repaired them.
        part.tool_name, part.args, part.tool_call_id = call.name, call.arguments, call.id
    return replace(kept, parts=[part for part in kept.parts if not _is_blank(part)])


def _is_blank(part: object) -> bool:
    """Anthropic sends blank text, and refuses it back. Gemini's may carry a signature, which must go back."""
    return isinstance(part, TextPart) and not part.content.strip() and not part.provider_details


def _request_part(message: Message, tool_names: Mapping[str, str]) -> ModelRequestPart:
    if message.role == "system":
        return SystemPromptPart(message.text)
    content = message.content if isinstance(message.content, str) else [_content(part) for part in message.parts]
    if message.role == "tool":
        return ToolReturnPart(tool_names.get(message.call_id, ""), content, message.call_id)
    return UserPromptPart(content)


def _content(part: Part) -> UserContent:
    if part.text is not None:
        return part.text
    if part.media:
        return BinaryContent(base64.b64decode(part.media.data), media_type=part.media.mime_type)
    if part.url:
        return ImageUrl(part.url)
    return f"[A part of the type {part.extra.get('type')!r} was left out, since this model can't take it.]"
