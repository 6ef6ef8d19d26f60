"""How the room in a request is shared out."""

from typing import NamedTuple, Self

from cellhost.agent.tokens import BYTES_PER_TOKEN
from cellhost.records.settings import ModelSettings

MIN_RESULT_CHARS = 500
_SKILL_CHARS = 8000


class ContextBudget(NamedTuple):
    history_tokens: int
    result_chars: int
    skill_chars: int
    tool_bytes: int | None

    @classmethod
    def of(cls, settings: ModelSettings) -> Self:
        """A small context gives three eighths each to the tools and the history, and the rest to prompt and reply."""
        if settings.context_tokens is None:
            return cls(settings.max_history_tokens, settings.max_result_chars, _SKILL_CHARS, None)
        eighth = settings.context_tokens // 8
        return cls(
            history_tokens=min(settings.max_history_tokens, 3 * eighth),
            result_chars=min(settings.max_result_chars, max(eighth * BYTES_PER_TOKEN, MIN_RESULT_CHARS)),
            skill_chars=min(_SKILL_CHARS, eighth),
            tool_bytes=3 * eighth * BYTES_PER_TOKEN,
        )
