import json
import os
import re
import socket

import pytest

from cellhost.testing.model import tool_call
from support import wait_until
from support.terminal import chat


@pytest.fixture
def run(notes, model):
    return lambda *arguments, **options: notes.cli("run", *arguments, env=os.environ | model.env, **options)


def test_run_has_the_model_call_a_confined_cell_and_prints_only_the_answer(run, model, notes):
    notes.settings("model: {name: scripted}")
    body = """
        def _cmd_look(self, path: str):
            return {"keys": [name for name in os.environ if "OPENAI" in name], "text": open(path).read()}
    """
    notes.cell("look", body, "import os")
    notes.write("workspace/note.txt", "milk")
    model.add([tool_call("look", path=path) for path in ("note.txt", "../settings.yaml")], "It says milk.")
    finished = run("What", "is this?", input="\ufeffpiped\r\ntext")
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "It says milk.\n", "")
    assert model.requests[0]["messages"][-1]["content"] == "What is this?\n\npiped\ntext"
    assert model.results[0] == {"keys": [], "text": "milk"}
    assert model.results[1]["error_type"] == "denied"


def test_run_prints_events_and_fails_if_the_model_did_not_finish(run, model):
    model.add(tool_call("notes", text="milk"), "Noted.")
    finished = run("--json", "--no-stream", "-t", "notes", "--max-steps", 1, "--session", "s", "Note: milk")
    events = [json.loads(line) for line in finished.stdout.splitlines()]
    assert [event["type"] for event in events] == ["call_started", "call_progress", "call_finished", "run_result"]
    assert (finished.returncode, events[-1]["stop_reason"]) == (1, "max_steps")
    assert "--max-steps" in finished.stderr
    assert "stream" not in model.requests[0]
    assert run("--continue", "Go on").stdout == "Noted.\n"
    assert model.results == [{"added": "milk"}]


def test_a_missing_key_gives_one_line(home):
    finished = home.cli("run", "Hello")
    assert finished.returncode == 1
    assert re.fullmatch(r"Error: Set OPENAI_API_KEY.*Ollama.*\n", finished.stderr)


def test_an_unreachable_server_gives_one_line(loop):
    from openai import OpenAI

    from cellhost.agent import ModelError

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}/v1"
        client = OpenAI(base_url=f"http://user:secret@{address}", api_key="k", max_retries=0)
        with pytest.raises(ModelError, match=rf"^Can't reach http://{address} .*model\.base_url.*Ollama.*$"):
            loop(client=client).run("Hello")


@pytest.mark.parametrize(
    ("arguments", "stdin", "advice"),
    [([], b"", b"Give a prompt"), (["-t", "nots", "Hi"], b"", b"'notes'?"), ([], "Hi".encode("utf-16"), b"UTF-8")],
)
def test_bad_input_is_refused_before_any_request(run, model, arguments, stdin, advice):
    finished = run(*arguments, input=stdin, text=False)
    assert finished.returncode
    assert advice in finished.stderr
    assert not model.requests


def test_a_chat(notes, model):
    notes.settings("require_approval: [notes.add]")
    model.add(tool_call("notes", text="milk"), "Noted **milk** for <you>.\x1b]0;title\x07")
    model.add(tool_call("notes", command="hang"), tool_call("notes", text="eggs"), "Welcome back.")
    with chat(notes, model) as terminal:
        terminal.enter("/tools")
        terminal.expect("Keeps notes.")
        terminal.enter("Note: milk")
        terminal.expect("[y]es or [N]o")
        terminal.type("y\r")
        terminal.expect("✓ notes")
        terminal.expect("\x1b[1mmilk\x1b[0m for <you>.")
        terminal.enter("Hang")
        wait_until((notes.path / "workspace/hanging").exists)
        terminal.type("\x03")
        terminal.expect("Stopped.")
        terminal.enter("Note: eggs")
        terminal.expect("[y]es or [N]o")
        terminal.type("\x03")
        terminal.expect("Stopped.")
        terminal.enter("/new")
        terminal.enter("/resume 1")
        terminal.enter("I am back")
        terminal.expect("Welcome back.")
    assert b"\x1b]0;" not in terminal.output
    assert [result.get("error_type") for result in model.results] == [None, "denied", "denied"]
    assert (notes.path / "workspace/notes.txt").read_text() == "milk\n"
    assert "+I am back" in (notes.path / ".cellhost/chat-history").read_text()
