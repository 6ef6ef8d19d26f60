"""Makes a model of the loop's settings, or says what to set."""

import weakref
from collections.abc import Mapping
from typing import Any, cast

from pydantic_ai import ModelSettings as RequestSettings
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.providers import Provider

from cellhost import CellhostError
from cellhost.models import ModelSettings, Variables
from cellhost_pydantic_ai import event_loop
from cellhost_pydantic_ai.model import PydanticAIModel
from cellhost_pydantic_ai.providers import is_provider, named_model

_FALLBACKS = "fallback_models"


def open_model(
    settings: ModelSettings, client: object, options: Mapping[str, Any], variables: Variables
) -> PydanticAIModel:
    if "extra_headers" in settings.options:
        raise CellhostError("`model.options` can't set headers. Pass `extra_headers` in `request_options`.")
    request_settings = {**settings.options, **options}
    request_settings.pop("stream", None)  # The loop reads this one itself.
    names = request_settings.pop(_FALLBACKS, None) or []
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise CellhostError(f"`{_FALLBACKS}` must be a list of names, such as ['google:…'].")
    _check_options(request_settings)
    if client is not None and not isinstance(client, Model | Provider):
        kind = f"{type(client).__module__.partition('.')[0]}.{type(client).__name__}"
        raise CellhostError(
            f"With pydantic-ai, `client` must be one of its models or providers, not {kind}. A provider takes an "
            "SDK's async client, as in `AnthropicProvider(anthropic_client=AsyncAnthropic())`."
        )
    first = client if isinstance(client, Model) else named_model(settings.name, variables, settings.base_url, client)
    fallbacks = [named_model(name, variables) for name in names]
    model = FallbackModel(first, *fallbacks) if fallbacks else first
    opened = PydanticAIModel(
        model, cast(RequestSettings, request_settings), variables, lends_provider=client is not None
    )
    ours = [first, *fallbacks] if client is None else fallbacks
    weakref.finalize(opened, event_loop.closer(ours)).atexit = False
    return opened


def _check_options(request_settings: Mapping[str, Any]) -> None:
    """pydantic-ai passes over a setting that it doesn't know, such as one that was meant for OpenAI's API."""
    for key in sorted(request_settings.keys() - RequestSettings.__annotations__.keys()):
        if key == "response_format":
            raise CellhostError("For a typed answer, pass the type to the run, as in `run(…, output=T)`.")
        if not is_provider(key.partition("_")[0]):
            raise CellhostError(
                f"pydantic-ai has no model setting `{key}`. It has {', '.join(RequestSettings.__annotations__)}, "
                f"{_FALLBACKS}, and those that begin with a provider's name, such as anthropic_effort."
            )
