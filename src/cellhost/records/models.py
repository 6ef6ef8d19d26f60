"""What plugins are told of a request to a model."""

from msgspec import Struct


class ModelExchange(Struct, frozen=True, kw_only=True):
    """One request to a model, without what was said in it."""

    model: str
    base_url: str
    session_id: str | None = None
    seconds: float
    response_id: str | None = None
    response_model: str | None = None
    finish_reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    error_type: str | None = None
    """The class name of the exception, if the request failed."""
