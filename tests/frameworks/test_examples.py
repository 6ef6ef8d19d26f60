import os
import subprocess
import sys

import PIL.Image
import pytest

from cellhost.testing.model import ScriptedModel, tool_call
from support import ROOT

EXAMPLES = ["openai_loop.py", "with_pydantic_ai.py", "with_openai_agents.py"]
MEDIA = "from cellhost import File, Image"
NO_TELEMETRY = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "OTEL_SDK_DISABLED": "true", "PYDANTIC_AI_NO_BANNER": "1"}


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_gives_the_model_its_tools(home, example):
    home.cell("sums", "def _cmd_add(self, a: int, b: int = 1):\n    return a + b\ndef _cmd_zero(self):\n    return 0")
    home.cell("shot", "def _cmd_take(self):\n    return [Image('a.png'), File(b'secret', 'a.bin')]", MEDIA)
    picture = home.write("workspace/a.png", b"")
    PIL.Image.new("RGB", (8, 8)).save(picture)
    calls = [tool_call("sums", command="add", a=2, b=3), tool_call("sums", a=2), tool_call("sums", command="add")]
    script = [[*calls, tool_call("shot")], "It is 5."]

    with ScriptedModel(*script) as model:
        command = [sys.executable, ROOT / "examples" / example, "Add 2 and 3."]
        environment = os.environ | model.env | NO_TELEMETRY
        done = subprocess.run(command, cwd=home.path, env=environment, capture_output=True, text=True, timeout=100)

    assert done.stdout == "It is 5.\n", done.stderr
    assert model.results[:2] == [{"result": 5}, {"result": 3}]
    assert model.results[2]["error_type"] == "invalid_arguments"
    assert [item["attachment"] for item in model.results[3]["result"]] == [1, 2]
    assert model.images == [picture.read_bytes()]
    assert "c2VjcmV0" not in str(model.requests)
    assert model.refused == []
    offered = [tool["name"] for tool in model.requests[0]["tools"]]
    assert offered == [tool["function"]["name"] for tool in home.host().tools()]


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_manual_prints_the_example(example):
    code = (ROOT / "examples" / example).read_text().partition('"""\n\n')[2]

    assert f"```python\n{code}```" in (ROOT / "docs/frameworks.md").read_text()
