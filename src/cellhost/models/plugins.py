"""The default plugins that give a model: one for each API of the openai package."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from cellhost.records.hooks import hookimpl
from cellhost.records.settings import ModelSettings
from cellhost.records.variables import Variables

if TYPE_CHECKING:
    from cellhost.models.base import Model

_RESPONSES_DOMAINS = (
    ".api.openai.com",
    ".openai.azure.com",
    ".openai.azure.us",
    ".openai.azure.cn",
    ".cognitiveservices.azure.com",
    ".services.ai.azure.com",
)
_FIRST_AZURE_VERSION = "2025-03"
"""Azure's earlier API versions have no Responses."""


class OpenAIPlugin:
    def __init__(self, api: str) -> None:
        self._api = api

    @hookimpl
    def cellhost_open_model(
        self, settings: ModelSettings, client: object, options: Mapping[str, Any], variables: Variables
    ) -> "Model | None":
        if settings.api not in (self._api, "auto"):
            return None
        base_url = settings.base_url or variables.get("OPENAI_BASE_URL", "").strip()
        if settings.api == "auto" and _usual_api(client, base_url) != self._api:
            return None
        from cellhost.models.chat import ChatModel
        from cellhost.models.connection import checked_client
        from cellhost.models.responses import ResponsesModel

        model_class = ChatModel if self._api == "chat" else ResponsesModel
        return model_class(
            settings.name, self._api, checked_client(client, base_url, variables), settings.options, options
        )


def _usual_api(client: object, base_url: str) -> str:
    address = str(getattr(client, "base_url", base_url))
    version = str(getattr(client, "default_query", {}).get("api-version", _FIRST_AZURE_VERSION))
    try:
        is_own = not address or f".{urlsplit(address).hostname}".endswith(_RESPONSES_DOMAINS)
    except ValueError:
        is_own = False
    return "responses" if is_own and version >= _FIRST_AZURE_VERSION else "chat"
