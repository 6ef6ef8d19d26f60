"""A home's tools in a plain openai loop. Run it in the home: python openai_loop.py PROMPT"""

import json
import sys

from openai import OpenAI

from cellhost import Host

client = OpenAI()
messages = [{"role": "user", "content": sys.argv[1]}]

with Host() as host:
    host.wait_for_sources()
    while True:
        reply = client.chat.completions.create(model="gpt-5", messages=messages, tools=host.tools()).choices[0].message
        messages.append(reply)
        if not reply.tool_calls:
            break
        for call in reply.tool_calls:
            result = host.call(call.function.name, call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})

print(reply.content)
