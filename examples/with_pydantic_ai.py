"""A home's tools in pydantic-ai. Run it in the home: python with_pydantic_ai.py PROMPT"""

import sys

from pydantic_ai import Agent, BinaryContent, FunctionToolset, Tool, ToolReturn

from cellhost import Host, split_media


def as_tool(host, name, description, parameters):
    async def call(**arguments):
        result, media = split_media(await host.acall(name, arguments))
        images = [BinaryContent.from_data_uri(item.url) for item in media if item.is_viewable]
        return ToolReturn(result, content=images or None)

    return Tool.from_schema(call, name, description, parameters, strict=False)


with Host() as host:
    host.wait_for_sources()
    agent = Agent(f"openai-responses:{host.settings.model.name}")

    @agent.toolset
    def cells(context):
        return FunctionToolset([as_tool(host, **tool["function"]) for tool in host.tools()])

    print(agent.run_sync(sys.argv[1]).output)
