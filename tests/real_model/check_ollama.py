"""The loop against a real model. The file's name keeps it out of the default run: use `tox -e real-model`."""

import os
from pathlib import Path

import pytest

from cellhost import AgentLoop
from cellhost.agent import TextDelta
from real_model.ollama import MODEL, serving

pytestmark = pytest.mark.timeout(1800)
QUESTION = "Call get_temperature for the city Paris."
WEATHER = '''
    def _cmd_temperature(self, city: str):
        """Get the current temperature in a city.

        Args:
            city: The city's name.
        """
        return {"city": city, "celsius": 37}
'''


@pytest.fixture(scope="module")
def base_url(pytestconfig):
    with serving(Path(os.environ.get("REAL_MODEL_DIR") or pytestconfig.cache.mkdir("real-model"))) as base_url:
        yield base_url


@pytest.fixture
def weather(home, base_url):
    home.settings(f"model: {{name: {MODEL}, base_url: '{base_url}', max_steps: 4, options: {{temperature: 0}}}}")
    home.cell("get_temperature", WEATHER)
    return home


@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
def test_the_model_calls_a_confined_cell_and_reports_its_result(weather, streamed):
    agent = AgentLoop(weather.host(), tools=["get_temperature"], system_prompt="You are a helpful assistant.")
    if streamed:
        *events, result = agent.stream(QUESTION)
        assert sum(isinstance(event, TextDelta) for event in events) > 1
    else:
        result = agent.run(QUESTION)
    print(result)
    assert result.calls[0].result == {"city": "Paris", "celsius": 37}
    assert result.stop_reason == "done"
    assert "37" in result.text
    assert result.usage.output_tokens > 0


def test_an_unknown_model_gives_one_line(weather):
    finished = weather.cli("run", "--model", "absent", "Hello")
    assert finished.returncode == 1
    [line] = finished.stderr.splitlines()
    assert "has no model 'absent'" in line
