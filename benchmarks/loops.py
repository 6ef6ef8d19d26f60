"""An agent loop's own cost for each model request. The model is a transport that answers at once.

Our tools are confined cells, offered beside the built-in tools. The peers' are functions in their own process.
"""

import asyncio
import json
import statistics
from collections.abc import Callable, Iterator

import agents
import httpx2
import pydantic_ai
from measuring import Row, alternate, expect, home_with, milliseconds
from openai import AsyncOpenAI, OpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from cellhost import AgentLoop, Host

OPTIONS = {"api_key": "none", "base_url": "http://127.0.0.1:1/v1"}


class Model:
    """Calls a tool `turns - 1` times, then answers."""

    def __init__(self, turns: int, streamed: bool) -> None:
        self.turns, self.streamed, self.requests = turns, streamed, 0
        self.transport = httpx2.MockTransport(self.reply)

    def reply(self, request: httpx2.Request) -> httpx2.Response:
        self.requests += 1
        function = {"name": "add0", "arguments": '{"a": 1, "b": 2}'}
        call = {"index": 0, "id": f"call_{self.requests}", "type": "function", "function": function}
        last = self.requests % self.turns == 0
        if last:
            expect(request.content.count(b'\\"sum\\"') + request.content.count(b"'sum'"), self.turns - 1)
        message = {"role": "assistant"} | ({"content": "done"} if last else {"tool_calls": [call]})
        choice = {"index": 0, "finish_reason": "stop" if last else "tool_calls"}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        body = {"id": f"reply_{self.requests}", "created": 1, "model": "m", "usage": usage}
        if not self.streamed:
            return httpx2.Response(
                200, json=body | {"object": "chat.completion", "choices": [choice | {"message": message}]}
            )
        chunk = json.dumps(body | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]})
        return httpx2.Response(
            200, text=f"data: {chunk}\n\ndata: [DONE]\n\n", headers={"content-type": "text/event-stream"}
        )

    def async_client(self) -> AsyncOpenAI:
        return AsyncOpenAI(http_client=httpx2.AsyncClient(transport=self.transport), **OPTIONS)


async def add(a: int, b: int) -> dict:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return {"sum": a + b}


def with_cellhost(host: Host, model: Model) -> Callable[[], str]:
    client = OpenAI(http_client=httpx2.Client(transport=model.transport), **OPTIONS)
    agent = AgentLoop(host, "m", client=client, max_steps=model.turns)
    return lambda: (list(agent.stream("Add."))[-1] if model.streamed else agent.run("Add.")).text


def with_pydantic_ai(loop: asyncio.Runner, tools: int, model: Model) -> Callable[[], str]:
    chat = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=model.async_client()))
    agent = pydantic_ai.Agent(chat, tools=[pydantic_ai.Tool(add, name=f"add{index}") for index in range(tools)])
    options = {"usage_limits": pydantic_ai.UsageLimits(request_limit=None)}

    async def drain(context: object, events: object) -> None:
        async for _ in events:
            pass

    options |= {"event_stream_handler": drain} if model.streamed else {}
    return lambda: loop.run(agent.run("Add.", **options)).output


def with_openai_agents(loop: asyncio.Runner, tools: int, model: Model) -> Callable[[], str]:
    agents.set_tracing_disabled(True)
    functions = [agents.function_tool(add, name_override=f"add{index}") for index in range(tools)]
    agent = agents.Agent("peer", model=agents.OpenAIChatCompletionsModel("m", model.async_client()), tools=functions)

    async def run() -> str:
        if not model.streamed:
            return (await agents.Runner.run(agent, "Add.", max_turns=model.turns)).final_output
        result = agents.Runner.run_streamed(agent, "Add.", max_turns=model.turns)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return lambda: loop.run(run())


def compare(work: str, tools: int, turns: int, streamed: bool, target: float) -> Row:
    def per_request(run: Callable[[], str]) -> Callable[[], list[float]]:
        return lambda: [milliseconds(lambda: expect(run(), "done")) / turns for _ in range(100 // turns)]

    with home_with(tools) as home, Host(home) as host, asyncio.Runner() as loop:
        ours, first, second = alternate(
            per_request(with_cellhost(host, Model(turns, streamed))),
            per_request(with_pydantic_ai(loop, tools, Model(turns, streamed))),
            per_request(with_openai_agents(loop, tools, Model(turns, streamed))),
        )
    peers = {"pydantic-ai": first, "openai-agents": second}
    faster = min(peers, key=lambda name: statistics.median(peers[name]))
    return Row(work, ours, faster, peers[faster], target)


def rows() -> Iterator[Row]:
    yield compare("loop cost a request, 1 tool, 5 turns", 1, 5, False, 2)
    yield compare("loop cost a request, 100 tools, 50 turns", 100, 50, False, 6)
    yield compare("the same, streamed", 100, 50, True, 4)
