"""Turns a failed request into one line that says what to set, and tells which failures another request can cure."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from cellhost.errors import did_you_mean, shorten
from cellhost.models.base import ModelError
from cellhost.records.secrets import Secrets
from cellhost.records.sources import LoadError
from cellhost.settings.secrets import secrets_in

OLLAMA_EXAMPLE = "For Ollama, put `model: {name: qwen3, base_url: 'http://localhost:11434/v1'}` in settings.yaml."
PYDANTIC_AI_STEPS = (
    "For other providers, install the plugin (pip install ./plugins/cellhost-pydantic-ai in a clone), set "
    "`model.api` to `pydantic-ai`, and name the model as in `anthropic:…`."
)

_Shape = TypeVar("_Shape")
_UNKNOWN_MODEL = "model_not_found"
_MODELS_SHOWN = 8
_OVERFLOW_CODES = ("context_length_exceeded", "exceed_context_size_error", "request_too_large")
_OVERFLOW_WORDS = re.compile(
    r"(?:prompt|input|request|conversation) (?:is )?too (?:long|large)|too large for (?:the )?model"
    r"|(?:maximum|exceeds?|exceeded|longer than|greater than)\b.{0,60}context[ _](?:length|window|size|limit)"
    r"|context[ _](?:length|window|size)\b.{0,30}exceed|maximum prompt length|input token count.{0,40}exceeds"
    r"|too many (?:total |input )+(?:tokens|text bytes)|reduce the length of the (?:messages|prompt)"
    r"|exceeded model token limit|input length exceeds",
    re.IGNORECASE,
)
_MEDIA_WORDS = re.compile(r"image|vision|multi-?modal|media|audio|pdf|\bfiles?\b", re.IGNORECASE)
_MISSING_MODEL_WORDS = re.compile(
    r"\b(?:model|deployment)\b.{0,120}(?:not found|not exist)|(?:unknown|invalid|no such|not a valid) model",
    re.IGNORECASE,
)


class BadReplyError(Exception):
    """A response with a good status and a bad body. It quotes all of it, since half a key would go unseen."""

    def __init__(self, problem: Any) -> None:
        """`problem` is text, or the server's error object."""
        self.body = problem if isinstance(problem, dict) and problem.get("message") else {"message": str(problem)}
        super().__init__(self.body["message"])


def decoded(text: str, shape: type[_Shape], what: str) -> _Shape:
    try:  # Unlike msgspec, `json` reads the half of a surrogate pair that a model's tokens can leave.
        return msgspec.convert(json.loads(text), shape, strict=False)
    except (ValueError, RecursionError, msgspec.ValidationError):
        raise BadReplyError(f"this isn't {what}: {text}") from None


def unknown_api(api: str, load_errors: Iterable[LoadError]) -> ModelError:
    """For a word in `model.api` that no plugin answers to."""
    if broken := [str(error) for error in load_errors if error.stage == "plugin" and api in error.source]:
        return ModelError(f"The plugin for the API {api!r} didn't load: {' '.join(broken[0].split())}")
    if api == "pydantic-ai":
        return ModelError(f"The plugin cellhost-pydantic-ai isn't installed, or is blocked. {PYDANTIC_AI_STEPS}")
    return ModelError(
        f"No plugin gives the API {api!r}.{did_you_mean(api, ['auto', 'chat', 'responses', 'pydantic-ai'])} "
        "Set `model.api` to auto, responses, chat or the word of a plugin that `cellhost plugins` lists."
    )


def is_overflow(error: ModelError) -> bool:
    """Whether the request was too long for the model. Few servers have a code for that, and a rate limit isn't it."""
    if error.status == 413 or error.code in _OVERFLOW_CODES:
        return True
    return error.status != 429 and bool(_OVERFLOW_WORDS.search(str(error)))


def blames_media(error: ModelError) -> bool:
    return bool(_MEDIA_WORDS.search(f"{error.code} {error}"))


def may_blame_history(error: ModelError) -> bool:
    """Whether the server may have refused something in the messages. Local ones report an image as their own fault."""
    if error.code == _UNKNOWN_MODEL:
        return False
    return error.status in (400, 404, 415, 422) or (error.status in (None, 500) and blames_media(error))


def explain(error: Exception, server: str, key: str, model: str, list_models: Callable[[], list[str]]) -> ModelError:
    from httpx2 import HTTPError

    status: int | None = getattr(error, "status_code", None)
    details = _details(getattr(error, "body", None))
    said = str(details.get("message") or details.get("detail") or error.__cause__ or error) or type(error).__name__
    said = Secrets(*secrets_in("API_KEY", key)).mask(said)  # Some servers quote the key that they refuse.
    said = shorten(" ".join(said.split()).rstrip("."), 400)
    code = next((word for word in (details.get("code"), details.get("type")) if isinstance(word, str)), None)
    if status == 401:
        message = f"{server} refused the API key ({said}). Set OPENAI_API_KEY to one that it takes. {OLLAMA_EXAMPLE}"
    elif code == _UNKNOWN_MODEL or (status in (400, 404) and _MISSING_MODEL_WORDS.search(said)):
        code, message = _UNKNOWN_MODEL, f"{server} has no model {model!r} ({said}). {_choices(model, list_models())}"
    elif status == 404:
        message = f"{server} answered 404: {said}. Check `model.base_url`, `model.api` and `model.name`."
    elif status:
        message = f"{server} answered {status}: {said}.{_remedy(said)}"
    elif isinstance(error, BadReplyError):
        message = f"{server} gave no usable reply: {said}. If it does so again, check `model.base_url` and `model.api`."
    elif isinstance(error, HTTPError):  # The client wraps any fault that comes before the response.
        message = f"The reply from {server} broke off ({said}). Try again."
    else:
        message = (
            f"Can't reach {server} ({said}). Start it, or set `model.base_url` or OPENAI_BASE_URL. {OLLAMA_EXAMPLE}"
        )
    return ModelError(message, status, code, type(error).__name__)


def _details(body: object) -> dict[str, Any]:
    """The error object, which Gemini wraps in a list and some servers give as bare text."""
    body = body[0] if isinstance(body, list) and body else body
    body = body.get("error") or body if isinstance(body, dict) else body
    return body if isinstance(body, dict) else {"message": body}


def _choices(model: str, names: list[str]) -> str:
    if not names:
        return f"Check `model.name` and `model.base_url`. {OLLAMA_EXAMPLE}"
    family = re.split(r"[^A-Za-z]", model)[0]
    shown = sorted(names, key=lambda name: not name.startswith(family))[:_MODELS_SHOWN]
    listing = shorten(" ".join(", ".join(shown).split()), 300)
    return f"Set `model.name` to one that it has, such as {listing}.{did_you_mean(model, names)}"


def _remedy(said: str) -> str:
    return " Set `model.api` to `responses`." if re.search(r"/responses|responses api", said, re.IGNORECASE) else ""
