"""The loop against a real model. The file's name keeps it out of the default run: use `tox -e real-model`."""

import os
from pathlib import Path

import pytest

from cellhost import AgentLoop
from cellhost.agent import TextDelta
from real_model.ollama import MODEL, serving

pytestmark = pytest.mark.timeout(1800)
CELLS = {
    "get_temperature": '''
        def _cmd_get(self, city: str):
            """Get the current temperature in a city."""
            return {"city": city, "celsius": 37}
    ''',
    "track_parcel": '''
        def _cmd_track(self, number: str):
            """Find out where a parcel is, by its tracking number."""
            return {"number": number, "last_seen_in": "Rotterdam"}
    ''',
    "get_share_price": '''
        def _cmd_get(self, symbol: str):
            """Get the current price of a company's shares."""
            return {"symbol": symbol, "dollars": 212}
    ''',
}


@pytest.fixture(scope="module")
def base_url(pytestconfig):
    with serving(Path(os.environ.get("REAL_MODEL_DIR") or pytestconfig.cache.mkdir("real-model"))) as base_url:
        yield base_url


@pytest.fixture(params=["responses", "chat"])
def assistant(request, home, base_url):
    home.settings(f"model: {{name: {MODEL}, api: {request.param}, base_url: '{base_url}', max_steps: 4}}")
    for name, body in CELLS.items():
        home.cell(name, body)
    return home


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("question", "tool", "arguments", "fact"),
    [
        ("How warm is it in Paris right now?", "get_temperature", {"city": "Paris"}, "37"),
        ("Where is my parcel ZX4711?", "track_parcel", {"number": "ZX4711"}, "Rotterdam"),
    ],
    ids=["weather", "parcel"],
)
def test_the_model_chooses_a_confined_cell_and_reports_its_result(assistant, streamed, question, tool, arguments, fact):
    system_prompt = "You are a helpful assistant. Use your tools to look things up."
    agent = AgentLoop(assistant.host(), tools=CELLS, system_prompt=system_prompt, request_options={"temperature": 0})
    if streamed:
        *events, result = agent.stream(question)
        assert sum(isinstance(event, TextDelta) for event in events) > 1
    else:
        result = agent.run(question)
    print(result)
    assert [call.tool for call in result.calls] == [tool]
    assert result.calls[0].result.items() >= arguments.items()
    assert result.stop_reason == "done"
    assert fact in result.text
    assert result.usage.output_tokens > 0


def test_an_unknown_model_gives_one_line_that_names_another(assistant):
    finished = assistant.cli("run", "--model", "absent", "Hello")
    assert finished.returncode == 1
    [line] = finished.stderr.splitlines()
    assert "has no model 'absent'" in line
    assert MODEL in line
