"""A pydantic-ai model as the agent loop's model."""

from collections.abc import Mapping
from typing import Any

import pydantic_ai
from pydantic_ai import (
    InstructionPart,
    ModelSettings,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
    direct,
    exceptions,
    models,
)

from cellhost.models import Ending, Model, ModelError, ModelRequest, ModelResponse, ToolCall, Usage, Waiter
from cellhost_pydantic_ai import API, event_loop, messages
from cellhost_pydantic_ai.failures import explain
from cellhost_pydantic_ai.media import media_limits
from cellhost_pydantic_ai.members import members, with_members

_ENDINGS: dict[str | None, Ending] = {"length": "length", "content_filter": "content_filter", "error": "failed"}
_NEED_TOOLS = ("tool_choice", "parallel_tool_calls")


class PydanticAIModel(Model):
    def __init__(
        self, model: models.Model, settings: ModelSettings, variables: Mapping[str, str], lends_provider: bool
    ) -> None:
        """With `lends_provider`, a model that a run names is reached through the same provider, key and address."""
        self._variables = variables
        self._model = with_members(model)
        self._members = list(members(self._model))
        self._settings = settings
        self._settings_without_tools: Any = {key: value for key, value in settings.items() if key not in _NEED_TOOLS}
        super().__init__(self._members[0].model_id, API, self._members[0].address)
        self.media_limits = media_limits(self._members)
        self.client = self._members[0].provider if lends_provider else None

    def send(self, request: ModelRequest, response: ModelResponse, waiter: Waiter) -> None:
        for member in self._members:
            event_loop.claim(member.provider or member.wrapped)
        if error := waiter.run_async(self._send(request, response), event_loop.running()):
            raise error

    async def _send(self, request: ModelRequest, response: ModelResponse) -> ModelError | None:
        """It returns its error, so that the SDK's, which may quote the key, isn't chained to it."""
        try:
            reply = await self._request(request, response)
        except exceptions.ContentFilterError:
            response.ending = "content_filter"
        except Exception as error:  # Each SDK lets some errors of its own through.
            return explain(error, self._members, self._variables)
        else:
            _finish(response, reply)
        return None

    async def _request(self, request: ModelRequest, response: ModelResponse) -> pydantic_ai.ModelResponse:
        parameters = models.ModelRequestParameters(
            function_tools=[messages.tool_definition(tool) for tool in request.tools],
            instruction_parts=[InstructionPart(request.system)] if request.system else None,
        )
        history = self._model.prepare_messages(messages.history(request.messages), parameters)
        settings = self._settings if request.tools else self._settings_without_tools
        keywords: dict[str, Any] = {"model_settings": settings, "model_request_parameters": parameters}
        if not request.stream:
            reply = await direct.model_request(self._model, history, **keywords)
            for part in reply.parts:
                _add(response, part)
            return reply
        async with direct.model_request_stream(self._model, history, **keywords) as stream:
            async for event in stream:
                if isinstance(event, PartStartEvent | PartDeltaEvent):
                    _add(response, event.part if isinstance(event, PartStartEvent) else event.delta)
        return stream.get()


def _add(response: ModelResponse, piece: object) -> None:
    match piece:
        case TextPart(content=text) | TextPartDelta(content_delta=text):
            response.add_text(text)
        case ThinkingPart(content=thought) | ThinkingPartDelta(content_delta=str(thought)):
            response.add_reasoning(thought)
        case pydantic_ai.FilePart(content=file):
            response.add_text(f"[The model made a file of the type {file.media_type}, which was left out.]")


def _finish(response: ModelResponse, reply: pydantic_ai.ModelResponse) -> None:
    usage = reply.usage
    if usage.total_tokens:
        response.usage = Usage(
            usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.output_reasoning_tokens
        )
    response.id, response.model = reply.provider_response_id, reply.model_name
    response.finish_reason = (reply.provider_details or {}).get("finish_reason") or reply.finish_reason
    response.calls = [ToolCall(call.tool_call_id, call.tool_name, _arguments(call)) for call in reply.tool_calls]
    response.native = messages.native(reply)
    response.ending = _ending(reply, response.finish_reason)


def _ending(reply: pydantic_ai.ModelResponse, word: str | None) -> Ending:
    if reply.finish_reason in _ENDINGS:
        return _ENDINGS[reply.finish_reason]
    # pydantic-ai has no word for Gemini's OTHER, and doesn't notice when Bedrock's stream ends early.
    is_cut = reply.state != "complete" or (reply.provider_name == "bedrock" and not word)
    return "failed" if is_cut or word == "OTHER" else "done"


def _arguments(call: pydantic_ai.ToolCallPart) -> str:
    """Text stays as it came, since pydantic-ai would wrap broken JSON in an object that looks sound."""
    return call.args if isinstance(call.args, str) else call.args_as_json_str()
