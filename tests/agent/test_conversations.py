import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from cellhost import Cancellation
from cellhost.testing.model import tool_call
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
