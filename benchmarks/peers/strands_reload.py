"""Prints the milliseconds from each save to strands' first new result, among 100 tools in its own process."""

import json
import os
import tempfile
import time
from pathlib import Path

from strands import Agent
from strands.models.openai import OpenAIModel

TOOL = '''\
from strands import tool

@tool
def add{index}(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b + {offset}
'''

with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    Path("tools").mkdir()
    for index in range(100):
        Path(f"tools/add{index}.py").write_text(TOOL.format(index=index, offset=0))
    unused = OpenAIModel(client_args={"api_key": "none", "base_url": "http://127.0.0.1:1"}, model_id="none")
    agent = Agent(model=unused, load_tools_from_directory=True)
    samples = []
    for index in range(1, 31):
        time.sleep(0.1)
        started = time.perf_counter()
        Path(f"tools/add{index}.py").write_text(TOOL.format(index=index, offset=1000))
        while agent.tool_registry.registry[f"add{index}"](a=0, b=0) != 1000:
            time.sleep(0.0002)
        samples.append((time.perf_counter() - started) * 1000)
    print(json.dumps(samples), flush=True)
    os._exit(0)  # Its watcher has no public way to stop.
