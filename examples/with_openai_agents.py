"""A home's tools in openai-agents. Run it in the home: python with_openai_agents.py PROMPT"""

import json
import sys

from agents import Agent, FunctionTool, Runner, ToolOutputImage, ToolOutputText, set_tracing_disabled

from cellhost import Host, split_media

set_tracing_disabled(True)  # Or the tools' arguments and results are uploaded to OpenAI's dashboard.


def as_tool(host, name, description, parameters):
    async def call(context, arguments):
        result, media = split_media(await host.acall(name, arguments))
        images = [ToolOutputImage(image_url=item.url) for item in media if item.is_viewable]
        return [ToolOutputText(text=json.dumps(result)), *images]

    return FunctionTool(name, description, parameters, call, strict_json_schema=False)


with Host() as host:
    host.wait_for_sources()
    tools = [as_tool(host, **tool["function"]) for tool in host.tools()]
    agent = Agent("Assistant", model=host.settings.model.name, tools=tools)
    print(Runner.run_sync(agent, sys.argv[1]).final_output)
