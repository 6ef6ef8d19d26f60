"""Turns a failure into one line that says what to set, and holds no key."""

import re
import textwrap
from collections.abc import Mapping, Sequence

from pydantic_ai import exceptions
from pydantic_ai.models import known_model_names

from cellhost import did_you_mean
from cellhost.models import ModelError
from cellhost.toolkit.redaction import Redactor
from cellhost_pydantic_ai.members import Member

_OVERFLOW = "context_length_exceeded"
_SECRET_VARIABLE = re.compile(r"API_KEY|ACCESS_KEY|TOKEN")
_GOOGLE_KEY = re.compile(r"AIza[\w-]{35}")
"""Google's client, unlike the others, doesn't tell its key."""
_SHORTEST_SECRET = 8
_AWS_CREDENTIALS = "AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


def explain(error: Exception, members: Sequence[Member], variables: Mapping[str, str]) -> ModelError:
    if not isinstance(error, ExceptionGroup):
        name = getattr(error, "model_name", None)
        member = next((each for each in members if each.model_name == name), members[0])
        said = one_line(_server_words(getattr(error, "body", None)) or str(error), variables, members)
        return _explain_one(error, member, said.rstrip(".") or type(error).__name__)
    errors = [explain(inner, members, variables) for inner in error.exceptions]
    # A shorter history cures an overflow, whatever ails the other models.
    main = next((each for each in errors if each.code == _OVERFLOW), errors[0])
    return ModelError(f"Every model failed. {' '.join(map(str, errors))}", main.status, main.code, main.cause)


def one_line(text: str, variables: Mapping[str, str], members: Sequence[Member] = ()) -> str:
    """Keys go first, since half of one would pass unseen. Some servers quote the key that they refuse."""
    text = _GOOGLE_KEY.sub(Redactor.HIDDEN, Redactor(*_keys(variables, members))(text))
    return textwrap.shorten(text[:2000], 500, placeholder=" …")


def _explain_one(error: Exception, member: Member, said: str) -> ModelError:
    status = getattr(error, "status_code", None)
    code = getattr(error, "provider_error_code", None) or getattr(error, "provider_error_type", None)
    if isinstance(error, exceptions.ModelContextWindowExceededError):
        code = _OVERFLOW
    if status == 403:
        message = f"{member.model_id} answered 403: {said}."
    elif isinstance(error, exceptions.ModelAuthenticationError) or type(error).__name__ == "NoCredentialsError":
        message = f"{member.model_id} has no key that works ({said}). Set {_key_variable(member)}."
    elif isinstance(error, exceptions.ModelNotFoundError) and "model" in said.lower():
        code = "model_not_found"
        message = f"{member.address} has no model {member.model_name!r} ({said}). {_choices(member)}"
    elif status == 404:
        message = f"{member.address} answered 404: {said}. Check `model.base_url` and `model.name`."
    elif status:
        message = f"{member.model_id} answered {status}: {said}."
    elif isinstance(error, exceptions.ModelConnectionError) and error.phase == "read":
        message = f"The reply from {member.address} broke off ({said}). Try again."
    elif isinstance(error, exceptions.ModelConnectionError):
        message = f"Can't reach {member.address} ({said}). Check the network and `model.base_url`."
    else:
        message = f"{member.model_id} gave no usable reply: {said}. Check `model.base_url` and `model.options`."
    return ModelError(message, status, code, type(error).__name__)


def _server_words(body: object) -> str:
    match body:
        case {"error": inner} | {"Error": inner} | {"message": inner} | {"Message": inner} | [inner, *_]:
            return _server_words(inner)
    return body if isinstance(body, str) else ""


def _keys(variables: Mapping[str, str], members: Sequence[Member]) -> list[str]:
    values: list[object] = [value for name, value in variables.items() if _SECRET_VARIABLE.search(name)]
    for client in (member.provider.client for member in members if member.provider):
        values += [getattr(client, name, None) for name in ("api_key", "auth_token")]
    return [
        word for value in values if isinstance(value, str) for word in value.split() if len(word) >= _SHORTEST_SECRET
    ]


def _key_variable(member: Member) -> str:
    if member.system == "bedrock":
        return _AWS_CREDENTIALS
    return next(iter(member.provider.credential_env_vars if member.provider else ()), "the provider's key")


def _choices(member: Member) -> str:
    names = [name for name in known_model_names() if name.startswith(f"{member.system}:")]
    return f"Set `model.name` to one that the key can use.{did_you_mean(member.model_id, names)}"
