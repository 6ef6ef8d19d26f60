"""Turns a failed request into one line that says what to set."""

from typing import Any

from cellhost.errors import CellhostError, shorten

_OLLAMA = "For Ollama, put `model: {name: qwen3, base_url: 'http://localhost:11434/v1'}` in settings.yaml."
_SHORTEST_SECRET = 8


class ModelError(CellhostError):
    """The model gave no usable reply. `status` and `code` are the server's, if it sent them.

    `cause` names the class of the client's own error, which isn't chained because it may quote the key.
    """

    def __init__(
        self, message: str, status: int | None = None, code: str | None = None, cause: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.cause = cause

    @property
    def is_overflow(self) -> bool:
        """Whether the request was too long for the model."""
        if self.status == 400 and "maximum context length" in str(self):  # vLLM and DeepSeek send no code for it.
            return True
        return self.status == 413 or self.code in ("context_length_exceeded", "exceed_context_size_error")


class BadReplyError(Exception):
    """A response with a good status and a bad body. It quotes all of it, since half a key would go unseen."""


def missing_key() -> ModelError:
    return ModelError(f"Set OPENAI_API_KEY, or set OPENAI_BASE_URL to another compatible server. {_OLLAMA}")


def explain(error: Exception, client: Any, model: str) -> ModelError:
    from httpx2 import HTTPError

    server = address_of(client)
    status: int | None = getattr(error, "status_code", None)
    body = getattr(error, "body", None)
    details = body if isinstance(body, dict) else {"message": body}
    said = str(details.get("message") or error.__cause__ or error) or type(error).__name__
    if len(client.api_key or "") >= _SHORTEST_SECRET:  # Some servers quote the key that they refuse.
        said = said.replace(client.api_key, "[key]")
    said = shorten(" ".join(said.split()).rstrip("."), 400)
    code = details.get("code") if isinstance(details.get("code"), str) else details.get("type")
    if status in (401, 403):
        message = f"{server} refused the API key ({said}). Set OPENAI_API_KEY to one that it takes. {_OLLAMA}"
    elif status == 404 or code == "model_not_found":
        message = f"{server} has no model {model!r} ({said}). Check `model.name` and `model.base_url`. {_OLLAMA}"
    elif status:
        message = f"{server} answered {status}: {said}."
    elif isinstance(error, BadReplyError):
        message = f"{server} gave no usable reply: {said}."
    elif isinstance(error, HTTPError):  # The client wraps any fault that comes before the response.
        message = f"The reply from {server} broke off ({said}). Try again."
    else:
        message = f"Can't reach {server} ({said}). Start it, or set `model.base_url` or OPENAI_BASE_URL. {_OLLAMA}"
    return ModelError(message, status, code, type(error).__name__)


def address_of(client: Any) -> str:
    """The server's address, without the parts that can hold a secret."""
    url = client.base_url
    return f"{url.scheme}://{url.netloc.decode()}{url.path.rstrip('/')}"
