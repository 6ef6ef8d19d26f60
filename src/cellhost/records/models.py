"""What a request to a model cost, and how it went."""

from msgspec import Struct


class Usage(Struct, frozen=True):
    """Tokens, as the server counted them. `input_tokens` includes `cached_tokens`, and `output_tokens` includes
    `reasoning_tokens`.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


class ModelExchange(Struct, frozen=True, kw_only=True):
    """One request to a model, without what was said in it."""

    model: str
    base_url: str
    api: str = ""
    session_id: str | None = None
    seconds: float
    response_id: str | None = None
    response_model: str | None = None
    finish_reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    error_type: str | None = None
    """The class name of the exception, if the request failed."""
