"""What `run` and `chat` show of a model's words and of tasks."""

import io
import os
import shutil

import pytest
from rich.console import Console

from cellhost.cli.transcript import markdown
from cellhost.testing.model import ScriptedModel
from support.terminal import chat


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.mark.parametrize(
    "text",
    [
        "<http://a.example/%1B%5D0;x%07%C2%9B%E2%80%AE>",
        "[x](http://a.example/%1B%C2%9B%E2%80%AE) ![&#x202e;](a%1B)",
        "&#x202e; &#27; &#155;\n\n| &#x202e; |\n|---|\n| `\x1b` |\n\n```\x1b\n\x1b\x9b\n```",
    ],
)
def test_markdown_decodes_no_control_character(text):
    Console(file=(screen := io.StringIO()), color_system=None).print(markdown(text))
    assert screen.getvalue().strip()
    assert not {*screen.getvalue()} & {*"\x1b\x07\x9b\u202e"}


@pytest.mark.parametrize(("flags", "shown"), [([], r"a\x9bb"), (["--json"], r"a\u009bb")])
def test_runs_answer_is_safe_in_a_pipe_too(home, model, flags, shown):
    model.add("a\x9bb")
    printed = home.cli("run", *flags, "Hi", env=os.environ | model.env).stdout
    assert (shown in printed, "\x9b" in printed) == (True, False)


def test_chat_shows_a_task_and_outlives_its_history_file(home, model):
    task = {"command": "create_interval", "name": "tea", "prompt": "Remind me", "minutes": 60}
    assert "error" not in (made := home.host().call("scheduler", task)), made
    home.write(".env", "SOME_TOKEN=abc123def456")
    with chat(home, model) as terminal:
        terminal.expect("/help lists")
        model.add("Time for tea.\ncellhost asks: \x1b]0;x\x07")
        home.host().call("scheduler", {"command": "run_now", "task_id": "t0001"})
        terminal.expect("Time for tea.")
        terminal.expect(r"task | cellhost asks: \x1b")
        shutil.rmtree(home.path / ".cellhost")
        model.add("Hello.")
        terminal.type("My token is abc123def456\r")
        terminal.expect("Hello.")
    history = home.path / ".cellhost/chat-history"
    assert ("+My token is [redacted]" in history.read_text(), history.stat().st_mode & 0o777) == (True, 0o600)
