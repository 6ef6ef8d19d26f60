"""Makes a run's history smaller, when it passes its budget or the model finds it too long."""

from collections.abc import Callable, Iterator
from itertools import accumulate, groupby

from cellhost.agent import summaries
from cellhost.agent.budget import MIN_RESULT_CHARS
from cellhost.agent.events import HistorySummarized
from cellhost.agent.history import History, Step
from cellhost.agent.results import cut_result
from cellhost.agent.tokens import BYTES_PER_TOKEN
from cellhost.errors import shorten
from cellhost.models.base import ModelError
from cellhost.models.failures import is_overflow
from cellhost.toolkit.saved_files import SavedFiles

_MIN_SUMMARY_BYTES, _MAX_SUMMARY_BYTES = 400, 8000
_MIN_TRANSCRIPT_BYTES = 2000
_MAX_ATTEMPTS = 4
_MAX_PORTIONS = 8


class Shrinker:
    """`ask` takes instructions and a text, and gives the model's answer. `keep` stores a summary by its position."""

    def __init__(
        self,
        history: History,
        budget: int,
        files: SavedFiles,
        ask: Callable[[str, str], str],
        keep: Callable[..., object],
        emit: Callable[[HistorySummarized], object],
    ) -> None:
        self._history = history
        self._budget = budget
        self._files = files
        self._ask = ask
        self._keep = keep
        self._emit = emit
        self._unkept: tuple[str, object] | None = None

    def fit_budget(self) -> bool:
        """Say whether anything went. Half goes at a time, so that most requests still hit the prompt cache."""
        prompt = next((step.tokens for step in reversed(self._history.steps) if step.is_prompt), 0)
        excess = max(prompt - self._budget // 2, 0)  # A long prompt can't go, and mustn't crowd out its own turn.
        is_over = self._history.tokens - excess > self._budget
        return is_over and self._summarize(self._history.oldest(self._budget // 2 + excess))

    def keep_summary(self) -> None:
        """Store the latest, now that a request has worked with it. If none does, the history wasn't the cause."""
        if self._unkept:
            self._keep(*self._unkept)
            self._unkept = None

    def halve(self) -> bool:
        """For a model that found the request too long. Says whether anything could go."""
        self._budget = min(self._budget, self._history.tokens)
        return self._summarize(self._history.oldest(self._budget // 2)) or self._cut_last_results()

    def _summarize(self, steps: list[Step]) -> bool:
        if not steps:
            return False
        room = max(self._budget * BYTES_PER_TOKEN, _MIN_TRANSCRIPT_BYTES)
        size = max(_MIN_SUMMARY_BYTES, min(room // 8, _MAX_SUMMARY_BYTES))
        text, left = self._history.summary, steps
        for portion in _portions(steps, self._budget):
            if not (summary := self._ask_for_summary(text, portion, room, size)):
                text = summaries.transcript(text, left, size)  # Excerpts aren't stored, so a later run asks again.
                break
            text, left = summary, left[len(portion) :]
            self._unkept = (summary, portion[-1].position)
        self._history.replace(steps, text)
        self._emit(HistorySummarized(sum(len(step.messages) for step in steps), text, by_model=not left))
        return True

    def _ask_for_summary(self, earlier: str, steps: list[Step], room: int, size: int) -> str:
        for attempt in range(_MAX_ATTEMPTS):
            text = summaries.transcript(earlier, steps, room >> attempt)
            try:
                return shorten(self._ask(summaries.instructions(size), text).strip(), 2 * size)
            except ModelError as error:
                if not is_overflow(error):
                    break
        return ""

    def _cut_last_results(self) -> bool:
        messages = self._history.steps[-1].messages
        longest = max((len(message.text) for message in messages if message.role == "tool"), default=0)
        if longest <= MIN_RESULT_CHARS:
            return False
        limit = max(longest // 4, MIN_RESULT_CHARS)
        self._history.replace_last([cut_result(message, limit, self._files) for message in messages])
        return True


def _portions(steps: list[Step], budget: int) -> Iterator[list[Step]]:
    """A conversation that grew under a larger budget takes several requests, but no more than a few."""
    each = max(budget, sum(step.tokens for step in steps) // _MAX_PORTIONS)
    ends = accumulate(step.tokens for step in steps)
    for _, group in groupby(zip(steps, ends, strict=True), key=lambda pair: (pair[1] - pair[0].tokens) // each):
        yield [step for step, _ in group]
