"""A home's tools in a plain openai loop. Run it in the home: python openai_loop.py PROMPT"""

import json
import sys

from openai import OpenAI

from cellhost import Host, split_media

client = OpenAI()
items = [{"role": "user", "content": sys.argv[1]}]

with Host() as host:
    host.wait_for_sources()
    while True:
        tools = [{"type": "function", "strict": False, **tool["function"]} for tool in host.tools()]
        response = client.responses.create(model=host.settings.model.name, input=items, tools=tools)
        items += response.output
        if not (calls := [item for item in response.output if item.type == "function_call"]):
            break
        for call in calls:
            result, media = split_media(host.call(call.name, call.arguments))
            output = [{"type": "input_text", "text": json.dumps(result)}]
            output += [{"type": "input_image", "image_url": item.url} for item in media if item.is_viewable]
            items.append({"type": "function_call_output", "call_id": call.call_id, "output": output})

print(response.output_text)
