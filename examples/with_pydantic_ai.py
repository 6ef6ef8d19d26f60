"""A home's tools in pydantic-ai. Run it in the home: python with_pydantic_ai.py PROMPT"""

import sys

from pydantic_ai import Agent, FunctionToolset, Tool

from cellhost import Host


def as_tool(host, name, description, parameters):
    async def call(**arguments):
        return await host.acall(name, arguments)

    return Tool.from_schema(call, name, description, parameters, strict=False)


with Host() as host:
    host.wait_for_sources()
    agent = Agent("openai-chat:gpt-5")

    @agent.toolset
    def cells(context):
        return FunctionToolset([as_tool(host, **tool["function"]) for tool in host.tools()])

    print(agent.run_sync(sys.argv[1]).output)
