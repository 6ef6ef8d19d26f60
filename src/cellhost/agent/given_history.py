"""A conversation that isn't stored here: it is the messages that a run was given, and those that it adds."""

from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from itertools import accumulate, takewhile
from typing import Any

import msgspec
from msgspec.structs import replace

from cellhost.agent.history import History, Step, steps_of
from cellhost.errors import CellhostError
from cellhost.models.chat_format import CHAT, from_chat
from cellhost.models.messages import Message
from cellhost.records.values import to_json
from cellhost.system.files import digest

_ROLES = ("system", "developer", "user", "assistant", "tool")
_MAX_SUMMARIES = 1000


class _Function(msgspec.Struct):
    name: str


class _Call(msgspec.Struct):
    id: str
    function: _Function


class _Shape(msgspec.Struct):
    role: str
    content: str | list[dict[str, Any]] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None


def read_messages(given: Iterable[Mapping[str, Any]], origin: str) -> list[Message]:
    """Check chat-completions messages. If the model's `origin` is on that API, it gets their further fields too."""
    origin = origin if origin.partition(" ")[0] == CHAT else CHAT
    messages: list[Message] = []
    waiting: set[str | None] = set()
    for number, chat in enumerate(msgspec.json.decode(to_json(list(given)))):
        try:
            shape = msgspec.convert(chat, _Shape)
            if shape.role not in _ROLES:
                raise ValueError(f"its role must be one of {', '.join(_ROLES)}")
            if shape.role == "tool" and shape.tool_call_id not in waiting:
                raise ValueError("it answers no call of the assistant's message before it")
            if shape.role != "tool" and waiting:
                raise ValueError(f"the call {min(map(str, waiting))} before it has no result")
        except ValueError as error:
            raise CellhostError(f"`messages[{number}]` can't be used: {str(error).replace('$.', '')}.") from None
        waiting = (waiting - {shape.tool_call_id}) | {call.id for call in shape.tool_calls or ()}
        # The openai package's own message objects have every field, and servers refuse the unused ones.
        messages.append(from_chat({key: chat[key] for key in chat if chat[key] is not None}, origin))
    if waiting:
        raise CellhostError(f"`messages` ends without a result for the call {min(map(str, waiting))}.")
    return messages


class GivenTurn:
    """It has the methods of `StoredTurn`.

    Args:
        summaries: The loop's, by a digest of the messages that each covers. They spare each later run of a long
            conversation from having it summarised again.
    """

    def __init__(self, given: list[Message], prompt: Message | None, summaries: MutableMapping[str, str]) -> None:
        self.instructions = [message.text for message in takewhile(lambda item: item.role == "system", given)]
        """The system messages at the start, which join the system prompt so that no summary replaces them."""
        self._given = given
        self._added = [prompt] if prompt else []
        self._summaries = summaries

    def load(self, origin: str, budget: int) -> History:
        given = self._given[len(self.instructions) :]
        digests = [*accumulate(given, _with_message, initial=f"{origin} {budget}")][1:]
        steps = steps_of((item, item.role == "user", key) for item, key in zip(given, digests, strict=True))
        history = History([*steps, *(Step([prompt], is_prompt=True) for prompt in self._added)])
        for end in reversed(range(1, min(len(steps) + 1, len(history.steps)))):
            if summary := self._summaries.get(steps[end - 1].position):
                history.replace(history.before(end), summary)
                break
        return history

    def add(self, messages: Sequence[Message]) -> None:
        self._added += messages

    def keep_summary(self, text: str, position: str | None) -> None:
        if position:
            if len(self._summaries) >= _MAX_SUMMARIES:
                self._summaries.clear()
            self._summaries[position] = text

    def user_prompts(self) -> list[str]:
        own = [message for message in self._added[:1] if not message.origin]
        return [message.text for message in (*self._given, *own) if message.role in ("system", "user")]

    def whole(self) -> list[Message]:
        return self._given + self._added


def _with_message(before: str, message: Message) -> str:
    return digest(before.encode(), to_json(replace(message, origin="")))
