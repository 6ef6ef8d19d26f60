import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellhost import Cancellation
from cellhost.agent import ModelError
from cellhost.agent.history import History, Step
from cellhost.testing.model import Refusal, tool_call
from support import wait_until


def said(messages):
    return [message["content"] for message in messages if message["role"] != "system"]


def test_only_a_session_is_remembered(loop, model, notes):
    model.add("one", "two", "three", "four")
    loop().run("a")
    assert not (notes.path / ".cellhost/conversations.db").exists()
    loop().run("b", session_id="s")
    loop().run("c", session_id="t")
    agent = loop()
    agent.run("d", session_id="s")
    assert said(model.requests[-1]["messages"]) == ["b", "two", "d"]
    assert [(item.session_id, item.title) for item in agent.conversations.recent()] == [("s", "b"), ("t", "c")]
    assert [agent.conversations.delete("s") for _ in range(2)] == [True, False]
    assert (agent.conversations.messages("s"), said(agent.conversations.messages("t"))) == ([], ["c", "three"])


THREE_CALLS = [tool_call("notes", text="a"), tool_call("notes", command="hang"), tool_call("notes", text="c")]


def test_a_run_killed_in_a_call_resumes(loop, model, notes):
    model.add(THREE_CALLS, "Resumed.")
    command = [sys.executable, "-m", "cellhost", "--home", notes.path, "run", "--session", "s", "Go"]
    with subprocess.Popen(command, env=os.environ | model.env, stdin=subprocess.DEVNULL) as process:
        try:
            wait_until((notes.path / "workspace/hanging").exists, 60)
        finally:
            process.kill()
    assert loop().run("What happened?", session_id="s").text == "Resumed."
    assert model.results[0] == {"added": "a"}
    assert ["interrupted" in result["error"] for result in model.results[1:]] == [True, True]


def test_a_run_cancelled_in_the_second_of_three_calls_resumes(loop, model, notes):
    model.add(THREE_CALLS, "Resumed.")
    agent, cancellation = loop(), Cancellation()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(agent.run, "Go", session_id="s", cancellation=cancellation)
        wait_until((notes.path / "workspace/hanging").exists)
        cancellation.cancel()
        assert running.result().stop_reason == "cancelled"
    agent.run("What happened?", session_id="s")
    assert [bool(result.get("error")) for result in model.results] == [False, True, True]
    assert (notes.path / "workspace/notes.txt").read_text() == "a\n"


def test_two_runs_at_once_are_stored_one_after_the_other(loop, model):
    together = threading.Barrier(2, timeout=60)

    def answer(request):
        together.wait()
        last = request["messages"][-1]
        return tool_call("notes", text=last["content"]) if last["role"] == "user" else f"{last['content']}!"

    model.add(*[answer] * 4, "Both.")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda agent, text: agent.run(text, session_id="s"), [loop(), loop()], "ab"))
    loop().run("Well?", session_id="s")
    messages = said(model.requests[-1]["messages"])
    turns = [[text, None, f'{{"added":"{text}"}}', f'{{"added":"{text}"}}!'] for text in "ab"]
    assert sorted([messages[:4], messages[4:8]]) == turns


def test_a_long_conversation_is_trimmed_in_strides(loop, model):
    agent = loop(max_history_tokens=2000, tools=["notes"])
    for number in range(70):
        model.add(tool_call("notes", command="count"), "None.")
        agent.run(f"Question {number}", session_id="s")
    histories = [request["messages"][1:] for request in model.requests]
    assert max(len(json.dumps(history, separators=",:")) for history in histories) < 6100
    assert {history[0]["role"] for history in histories} == {"user"}
    assert 2 < sum(new[: len(old)] != old for old, new in pairwise(histories)) < 12
    assert "left out" in model.requests[-1]["messages"][0]["content"]
    assert len(agent.conversations.messages("s")) == 280


def test_one_long_turn_keeps_its_prompt(loop, model):
    model.add(*[tool_call("notes", text="x" * 500)] * 8, "Done.", "Yes.")
    agent = loop(max_history_tokens=1000)
    agent.run("The task", session_id="s")
    agent.run("Sure?", session_id="s")
    assert {request["messages"][1]["content"] for request in model.requests} == {"The task"}
    assert 1 <= len(model.results) < 3


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 300)), max_size=30), st.integers(1, 1000))
def test_trimming_keeps_the_latest_steps_and_their_prompt(shapes, budget):
    history, steps = History(budget), []
    for number, (is_prompt, size) in enumerate([(True, 10), *shapes]):
        steps.append(Step(b"%d:%b" % (number, b"x" * size), is_prompt))
        history.add(steps[-1])
        first, *rest = sent = history.messages()
        before = steps[: len(steps) - len(rest)]
        assert rest == [step.messages for step in steps[len(before) :]]
        assert first == next(step.messages for step in reversed(before) if step.is_prompt)
        assert sent[-1] == steps[-1].messages
        assert len(sent) <= 2 or sum(map(len, sent)) <= budget


@pytest.mark.parametrize(
    "too_long",
    [Refusal(400, "Too long", "context_length_exceeded"), Refusal(400, "Too long: maximum context length is 9")],
)
def test_a_request_that_the_model_finds_too_long_is_sent_again_shorter(loop, model, too_long):
    model.add("x" * 900, "y" * 300, too_long, "Short enough.", *[too_long] * 9)
    agent = loop()
    for prompt in "abc":
        result = agent.run(prompt, session_id="s")
    assert result.text == "Short enough."
    assert said(model.requests[-1]["messages"]) == ["b", "y" * 300, "c"]
    with pytest.raises(ModelError, match="Too long"):
        agent.run("d", session_id="s")
