from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from cellhost.errors import CellhostError
from cellhost.host import Host


class RunResult(NamedTuple):
    text: str


class AgentLoop:
    def __init__(
        self,
        host: Host,
        model: str | None = None,
        *,
        client: Any = None,
        tools: Iterable[str] | None = None,
        max_steps: int = 25,
    ) -> None:
        from openai import OpenAI

        self._host = host
        self._model = model or host.settings.model.name
        self._client = client or OpenAI(base_url=host.settings.model.base_url)
        self._allowed = None if tools is None else frozenset(tools)
        self._max_steps = max_steps

    def run(self, prompt: str) -> RunResult:
        messages: list[Any] = [{"role": "user", "content": prompt}]
        for _ in range(self._max_steps):
            tools: list[Any] = [
                t for t in self._host.tools() if self._allowed is None or t["function"]["name"] in self._allowed
            ]
            reply = self._client.chat.completions.create(model=self._model, messages=messages, tools=tools)
            message: Any = reply.choices[0].message
            if not message.tool_calls:
                return RunResult(message.content or "")
            messages.append(message.to_dict())
            for call in message.tool_calls:
                result = self._host.call(call.function.name, call.function.arguments, allowed_tools=self._allowed)
                messages.append(
                    {"role": "tool", "tool_call_id": call.id, "content": msgspec.json.encode(result).decode()}
                )
        raise CellhostError(f"The model hadn't finished after {self._max_steps} steps.")
