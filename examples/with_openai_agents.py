"""A home's tools in openai-agents. Run it in the home: python with_openai_agents.py PROMPT"""

import json
import sys

from agents import Agent, FunctionTool, Runner, set_default_openai_api, set_tracing_disabled

from cellhost import Host

set_default_openai_api("chat_completions")
set_tracing_disabled(True)  # Or the tools' arguments and results are uploaded to OpenAI's dashboard.


def as_tool(host, name, description, parameters):
    async def call(context, arguments):
        return json.dumps(await host.acall(name, arguments))

    return FunctionTool(name, description, parameters, call, strict_json_schema=False)


with Host() as host:
    host.wait_for_sources()
    agent = Agent("Assistant", model="gpt-5", tools=[as_tool(host, **tool["function"]) for tool in host.tools()])
    print(Runner.run_sync(agent, sys.argv[1]).final_output)
