"""Opens a model by its name, with the key and the address that the user has set."""

import inspect
from typing import Any, cast

from pydantic_ai import UserError
from pydantic_ai.models import Model, infer_model, parse_model_id
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class

from cellhost.models import ModelError, Variables
from cellhost_pydantic_ai.failures import one_line

_NAME_FORM = "Set `model.name` to `provider:model`, with a provider such as anthropic, google or bedrock."
_VARIABLES = {
    "google": {"base_url": ["GOOGLE_GEMINI_BASE_URL"]},
    "bedrock": {
        "api_key": ["AWS_BEARER_TOKEN_BEDROCK"],
        "aws_access_key_id": ["AWS_ACCESS_KEY_ID"],
        "aws_secret_access_key": ["AWS_SECRET_ACCESS_KEY"],
        "aws_session_token": ["AWS_SESSION_TOKEN"],
        "base_url": ["AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL"],
        "profile_name": ["AWS_PROFILE"],
        "region_name": ["AWS_DEFAULT_REGION", "AWS_REGION"],
    },
}
"""The variables behind a provider's arguments, where they aren't its key and `<PROVIDER>_BASE_URL`."""


def is_provider(name: str) -> bool:
    try:
        infer_provider_class(name)
    except ImportError:
        return True
    except ValueError:
        return False
    return True


def named_model(
    name: str, variables: Variables, base_url: str | None = None, provider: Provider[Any] | None = None
) -> Model:
    provider_name, _ = parse_model_id(name)
    if not provider_name:
        raise ModelError(f"The model {name!r} names no provider. {_NAME_FORM}")
    if not is_provider(provider_name):
        raise ModelError(f"pydantic-ai has no provider {provider_name!r}. {_NAME_FORM}")
    try:
        if provider and not isinstance(provider, infer_provider_class(provider_name)):
            raise ModelError(
                f"`client` is the provider {provider.name}, so name the model `{provider.name}:…`"
                f", or make a loop without it."
            )
        return infer_model(name, lambda _: provider or _provider(provider_name, variables, base_url))
    except ModelError:
        raise
    except Exception as error:  # Each SDK has its own errors for a bad address or profile.
        raise ModelError(one_line(f"Can't open {name}: {error}", variables), cause=type(error).__name__) from None


def _provider(name: str, variables: Variables, base_url: str | None) -> Provider[Any]:
    provider_class: Any = infer_provider_class(name)
    parameters = () if name.startswith("gateway/") else inspect.signature(provider_class).parameters
    arguments = {key: value for key, value in _arguments(name, provider_class, variables).items() if key in parameters}
    if base_url:
        if "base_url" not in parameters:
            raise ModelError(f"The provider {name} takes no address. Take out `model.base_url`.")
        if not base_url.lower().startswith(("http://", "https://")):
            raise ModelError("`model.base_url` must start with http:// or https://.")
        arguments["base_url"] = base_url
    try:
        return cast(Provider[Any], provider_class(**arguments)) if arguments else infer_provider(name)
    except UserError as error:  # pydantic-ai's own advice is about Python code.
        for variable in ["AWS_DEFAULT_REGION"] if name == "bedrock" else provider_class.credential_env_vars[:1]:
            if not variables.get(variable):
                message = f"Set {variable} to use the provider {name}.{variables.unread_note()}"
                raise ModelError(message, cause=type(error).__name__) from None
        raise


def _arguments(name: str, provider_class: type[Provider[Any]], variables: Variables) -> dict[str, str]:
    """The SDKs read only the environment, and not a home's .env."""
    usual = {"api_key": provider_class.credential_env_vars, "base_url": [f"{name.partition('-')[0].upper()}_BASE_URL"]}
    arguments = {}
    for argument, names in {**usual, **_VARIABLES.get(name, {})}.items():
        if variable := next(filter(variables.get, names), None):
            arguments[argument] = value = variables[variable].strip()
            if not (value.isascii() and value.isprintable()):  # The HTTP library's own complaint would quote it.
                raise ModelError(f"{variable} has a character that doesn't belong in it. Paste it again.")
    return arguments
