"""The messages that go into a request, encoded once and trimmed to a budget."""

from collections import deque
from collections.abc import Iterable

from msgspec import Struct

BYTES_PER_TOKEN = 3
"""A cautious guess that needs no tokenizer: English has about four, and Chinese and JSON about three."""


class Step(Struct, frozen=True, gc=False):
    """A prompt, or a reply with the results of all its calls. Trimming never splits one."""

    messages: bytes
    """JSON objects, with commas between them."""
    is_prompt: bool = False


class History:
    """`skipped` is the size of the conversation before `steps`. `calls` has the tool of each call in them, by id."""

    def __init__(
        self, budget: int, steps: Iterable[Step] = (), skipped: int = 0, calls: dict[str, str] | None = None
    ) -> None:
        self.calls = calls or {}
        self._budget = budget
        self._steps = deque(steps)
        self._size = sum(len(step.messages) for step in self._steps)
        self._dropped = skipped
        self._prompt = b""
        """The last prompt that was dropped. It stays in view for as long as a step of its turn does."""

    @property
    def is_trimmed(self) -> bool:
        return self._dropped > 0

    def add(self, step: Step) -> None:
        self._steps.append(step)
        self._size += len(step.messages)

    def messages(self) -> list[bytes]:
        self._trim()
        return ([self._opening()] if self._opening() else []) + [step.messages for step in self._steps]

    def shrink(self) -> bool:
        """Halve what is sent, for a model that found it too long. Says whether anything could go."""
        before = self._size + len(self._opening())
        self._budget = before // 2
        self._trim()
        return self._size + len(self._opening()) < before

    def _opening(self) -> bytes:
        return b"" if self._steps[0].is_prompt else self._prompt

    def _trim(self) -> None:
        # The start moves a quarter of the budget at a time, so that most requests still hit the prompt cache.
        stride = self._budget // 4 + 1
        start = -((self._budget - self._dropped - self._size) // stride) * stride
        while len(self._steps) > 1 and (self._dropped < start or self._size + len(self._opening()) > self._budget):
            step = self._steps.popleft()
            self._size -= len(step.messages)
            self._dropped += len(step.messages)
            if step.is_prompt:
                self._prompt = step.messages
