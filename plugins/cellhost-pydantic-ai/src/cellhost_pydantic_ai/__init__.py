"""`model.api: pydantic-ai`: every provider that pydantic-ai has, for cellhost's agent loop."""

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cellhost import hookimpl

if TYPE_CHECKING:
    from cellhost.models import Model, ModelSettings, Variables

API = "pydantic-ai"


@hookimpl
def cellhost_open_model(
    settings: "ModelSettings", client: object, options: Mapping[str, Any], variables: "Variables"
) -> "Model | None":
    if settings.api != API and not (settings.api == "auto" and _is_from_pydantic_ai(client)):
        return None
    from cellhost_pydantic_ai.opening import open_model  # Every host loads this module, and pydantic-ai takes a second.

    return open_model(settings, client, options, variables)


def _is_from_pydantic_ai(client: object) -> bool:
    if "pydantic_ai" not in sys.modules:
        return False
    from pydantic_ai.models import Model
    from pydantic_ai.providers import Provider

    return isinstance(client, Model | Provider)
