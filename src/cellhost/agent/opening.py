"""Opens the models of a loop, of its runs and of its sub-agents, which share a client where they can."""

import os
from collections.abc import Mapping
from typing import Any

from cellhost.agent.hosts import LoopHost
from cellhost.models.base import Model
from cellhost.models.failures import unknown_api
from cellhost.records.settings import ModelSettings
from cellhost.settings.secrets import secrets_in

_OPENAI_APIS = {"auto", "chat", "responses"}
_MAX_KEPT = 64


class ModelOpener:
    """It is made with what the loop was made with."""

    def __init__(self, host: LoopHost, settings: ModelSettings, client: object, options: Mapping[str, Any]) -> None:
        self._host = host
        self._settings = settings
        self._client = client
        self._options = options
        self._kept: dict[tuple[int, str, str], Model] = {}

    def open(self, settings: ModelSettings, options: Mapping[str, Any]) -> Model:
        if options is not self._options:
            return self._ask_plugins(settings, options)
        # A forked child opens its own, since it mustn't share its parent's connections.
        key = (os.getpid(), settings.api, settings.name)
        if (model := self._kept.get(key)) is None:
            if len(self._kept) >= _MAX_KEPT:
                self._kept.clear()
            model = self._kept[key] = self._ask_plugins(settings, options)
        return model

    def _ask_plugins(self, settings: ModelSettings, options: Mapping[str, Any]) -> Model:
        model = self._host.open_model(settings, self._client_for(settings, options), options)
        if model is None:
            raise unknown_api(settings.api, self._host.errors())
        self._host.secrets.add(*secrets_in("API_KEY", str(getattr(model.client, "api_key", ""))))
        return model

    def _client_for(self, settings: ModelSettings, options: Mapping[str, Any]) -> object:
        own = self._settings
        if (settings.api, settings.name) == (own.api, own.name) and (self._client or options is self._options):
            return self._client
        is_alike = settings.api == own.api or {settings.api, own.api} <= _OPENAI_APIS
        return self.open(own, self._options).client if is_alike else None
