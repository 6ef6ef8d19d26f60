"""An agent loop's own cost for each model request. The model is a transport that answers at once.

Our tools are confined cells, offered beside the built-in tools. The peers' are functions in their own process.
Each is measured on both wires, through its own client for that wire.
"""

import asyncio
import statistics
from collections.abc import Callable, Iterator

import agents
import pydantic_ai
from instant_model import InstantModel
from measuring import Row, alternate, expect, home_with, milliseconds
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from cellhost import AgentLoop, Host

WIRES = {"responses": "Responses", "chat": "Chat Completions"}
MODEL = "gpt-5.4"
"""The peers send reasoning back only to a model that they know to reason, and this one takes tools on both wires."""


async def add(a: int, b: int) -> dict:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return {"sum": a + b}


def with_cellhost(host: Host, model: InstantModel) -> Callable[[], str]:
    agent = AgentLoop(host, MODEL, api=model.api, client=model.client(), max_steps=model.turns)
    return lambda: (list(agent.stream("Add."))[-1] if model.streamed else agent.run("Add.")).text


def with_pydantic_ai(loop: asyncio.Runner, tools: int, model: InstantModel) -> Callable[[], str]:
    model_class = OpenAIChatModel if model.api == "chat" else OpenAIResponsesModel
    peer = model_class(MODEL, provider=OpenAIProvider(openai_client=model.async_client()))
    agent = pydantic_ai.Agent(peer, tools=[pydantic_ai.Tool(add, name=f"add{index}") for index in range(tools)])
    options = {"usage_limits": pydantic_ai.UsageLimits(request_limit=None)}

    async def drain(context: object, events: object) -> None:
        async for _ in events:
            pass

    options |= {"event_stream_handler": drain} if model.streamed else {}
    return lambda: loop.run(agent.run("Add.", **options)).output


def with_openai_agents(loop: asyncio.Runner, tools: int, model: InstantModel) -> Callable[[], str]:
    agents.set_tracing_disabled(True)
    functions = [agents.function_tool(add, name_override=f"add{index}") for index in range(tools)]
    model_class = agents.OpenAIChatCompletionsModel if model.api == "chat" else agents.OpenAIResponsesModel
    agent = agents.Agent("peer", model=model_class(MODEL, model.async_client()), tools=functions)

    async def run() -> str:
        if not model.streamed:
            return (await agents.Runner.run(agent, "Add.", max_turns=model.turns)).final_output
        result = agents.Runner.run_streamed(agent, "Add.", max_turns=model.turns)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return lambda: loop.run(run())


def compare(work: str, api: str, tools: int, turns: int, streamed: bool, target: float) -> Row:
    def per_request(run: Callable[[], str]) -> Callable[[], list[float]]:
        return lambda: [milliseconds(lambda: expect(run(), "done")) / turns for _ in range(100 // turns)]

    with home_with(tools) as home, Host(home) as host, asyncio.Runner() as loop:
        ours, first, second = alternate(
            per_request(with_cellhost(host, InstantModel(turns, streamed, api))),
            per_request(with_pydantic_ai(loop, tools, InstantModel(turns, streamed, api))),
            per_request(with_openai_agents(loop, tools, InstantModel(turns, streamed, api))),
        )
    peers = {"pydantic-ai": first, "openai-agents": second}
    faster = min(peers, key=lambda name: statistics.median(peers[name]))
    return Row(f"{work} ({WIRES[api]})", ours, faster, peers[faster], target)


def rows() -> Iterator[Row]:
    for api in WIRES:
        yield compare("loop cost a request, 1 tool, 5 turns", api, 1, 5, False, 2)
        yield compare("loop cost a request, 100 tools, 50 turns", api, 100, 50, False, 6)
        yield compare("the same, streamed", api, 100, 50, True, 4)
