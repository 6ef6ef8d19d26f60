"""The single models in a fallback chain, each of which gets back its own reasoning and no other's."""

import copy
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

from pydantic_ai import ModelMessage, ModelResponse, ModelSettings, RunContext, TextPart, ToolCallPart
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

_AUTHOR = "cellhost_author"
_SHOW_THINKING = ("anthropic", "google", "google-cloud")
"""The providers that give a summary of their thinking to any account that asks."""


class Member(WrapperModel):
    """pydantic-ai alone would pass signatures on to the provider's other models, and thinking as text to all others."""

    def __init__(self, wrapped: Model) -> None:
        super().__init__(wrapped)
        url = urlsplit(wrapped.base_url or "")
        self.address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}" if url.netloc else ""
        self.address = self.address or wrapped.system
        self._author = f"{self.address} {wrapped.model_id}"
        defaults = ModelSettings(cache=True)
        if wrapped.system in _SHOW_THINKING:
            defaults["thinking_summary"] = True
        self._defaults: Any = {key: value for key, value in defaults.items() if key not in (wrapped.settings or {})}

    def prepare_messages(
        self, messages: list[ModelMessage], model_request_parameters: ModelRequestParameters | None = None
    ) -> list[ModelMessage]:
        given = [self._as_given(message) if isinstance(message, ModelResponse) else message for message in messages]
        return super().prepare_messages([message for message in given if message.parts], model_request_parameters)

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        response = await super().request(messages, self._defaults | (model_settings or {}), model_request_parameters)
        self._sign(response)
        return response

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        settings = self._defaults | (model_settings or {})
        async with super().request_stream(messages, settings, model_request_parameters, run_context) as stream:
            self._sign(stream)
            yield stream

    def _sign(self, response: ModelResponse | StreamedResponse) -> None:
        response.metadata = {**(response.metadata or {}), _AUTHOR: self._author}

    def _as_given(self, response: ModelResponse) -> ModelResponse:
        if (response.metadata or {}).get(_AUTHOR) == self._author:
            return response
        text = "".join(part.content for part in response.parts if isinstance(part, TextPart))
        calls = [ToolCallPart(call.tool_name, call.args, call.tool_call_id) for call in response.tool_calls]
        return ModelResponse([TextPart(text), *calls] if text else calls)


def with_members(model: Model) -> Model:
    """The same model with each single one in it wrapped. The one that was given stays as it is."""
    if isinstance(model, FallbackModel):
        model = copy.copy(model)
        model.models = [with_members(inner) for inner in model.models]
        return model
    if isinstance(model, WrapperModel) and _has_fallback(model):
        model = copy.copy(model)
        model.wrapped = with_members(model.wrapped)
        return model
    return Member(model)


def members(model: Model) -> Iterator[Member]:
    """Those of a model that `with_members` gave, in the order in which they are tried."""
    if isinstance(model, Member):
        yield model
    elif isinstance(model, WrapperModel):
        yield from members(model.wrapped)
    elif isinstance(model, FallbackModel):
        for inner in model.models:
            yield from members(inner)


def _has_fallback(model: Model) -> bool:
    return _has_fallback(model.wrapped) if isinstance(model, WrapperModel) else isinstance(model, FallbackModel)
