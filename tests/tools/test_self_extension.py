import hashlib
import json
import os

import pytest

from cellhost import AgentLoop
from cellhost.testing.model import ScriptedModel, tool_call

BROKEN = """\
import hashlib
import os

from app.core.interface.base_cell import BaseCell


class Hasher(BaseCell):
    "Hashes files."

    def _cmd_md5(self, path: str) -> dict
        with open(path, "rb") as file:
            return {"md5": hashlib.md5(file.read()).hexdigest(), "pid": os.getpid()}
"""


def latest_result(request):
    return json.loads(request["messages"][-1]["content"])


def parameters_offered(request, name):
    tools = {tool["function"]["name"]: tool["function"] for tool in request["tools"]}
    return list(tools[name]["parameters"]["properties"]) if name in tools else None


@pytest.mark.parametrize("watch", [True, False])
def test_the_six_steps_with_a_broken_first_attempt(home, watch):
    home.write("workspace/data.txt", "hello")
    home.settings("# private\n")
    script = [
        tool_call("component", command="dir"),
        tool_call("component", command="generate", name="hasher", commands='[{"name": "md5", "desc": "Hash it"}]'),
        lambda request: tool_call("file", command="write", path=latest_result(request)["file_path"], content=BROKEN),
        lambda request: tool_call("file", path=latest_result(request)["path"], old="-> dict\n", new="-> dict:\n"),
        tool_call("hasher", path="data.txt"),
        lambda request: f"The MD5 is {latest_result(request)['md5']}.",
    ]
    host = home.host(watch=watch)
    with ScriptedModel(*script) as model:
        answer = AgentLoop(host, "scripted", client=model.client()).run("Hash data.txt")

    assert answer.text == f"The MD5 is {hashlib.md5(b'hello').hexdigest()}."
    folder, generated, broken, fixed, hashed = model.results
    assert generated["file_path"] == f"{folder['components_dir']}/hasher.py"
    assert "components/hasher.py, line 10: SyntaxError" in broken["error"]
    assert fixed["tools"] == {"hasher": ["md5"]}
    offered = [parameters_offered(request, "hasher") for request in model.requests]
    assert offered == [None, None, ["input_data"], ["input_data"], ["path"], ["path"]]
    assert "`generate`" in model.requests[0]["messages"][0]["content"]

    assert hashed["pid"] != os.getpid()
    assert host.call("hasher", {"path": "../settings.yaml"})["success"] is False
    assert host.errors() == []


def test_a_model_that_nobody_watches_gains_no_rights(home):
    settings = home.settings("sandbox: {grants: {weather: {network: true}}}\n")
    script = [
        tool_call("component", command="generate", name="mine"),
        tool_call("component", command="sandbox_add", name="mine"),
        tool_call("component", command="generate", name="weather"),
        tool_call("file", command="write", path=str(settings), content="sandbox: {whitelist: [mine]}"),
        "I may not.",
    ]
    host = home.host()
    with ScriptedModel(*script) as model:
        AgentLoop(host, "scripted", client=model.client()).run("Get the weather")

    assert [result.get("error_type") for result in model.results] == [None, "denied", "denied", "denied"]
    host.reload()
    assert host.cells()["mine"].confined
    assert "weather" not in host.cells()
