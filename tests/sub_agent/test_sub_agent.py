import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cellhost import AgentLoop, Cancellation, ToolSpec, hookimpl
from cellhost.testing.model import Refusal, Reply, ScriptedModel, tool_call
from support import wait_until
from support.tasks import add_witness, offered, prompt_of


@pytest.fixture
def replies():
    """What the model answers to each prompt, one line a step. The last line repeats."""
    return {}


@pytest.fixture
def model(monkeypatch, replies):
    def answer(request):
        lines = replies.get(prompt_of(request), ["Done."])
        return lines[min(sum(message["role"] == "assistant" for message in request["messages"]), len(lines) - 1)]

    with ScriptedModel(then=answer) as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        yield model


@pytest.fixture
def host(model, home):
    add_witness(home)
    return home.host()


@pytest.fixture
def threads(replies):
    """Somewhere to start a call from, and a prompt that the model leaves unanswered until the test ends."""
    gate = threading.Event()
    replies["hang"] = [lambda request: gate.wait(60) and "At last."]
    with ThreadPoolExecutor() as pool:
        yield pool
        gate.set()


def parallel(host, *tasks, **options):
    return host.call("sub_agent", {"command": "parallel", "tasks": list(tasks)}, **options)


def ask(host, command, name=None, **options):
    return host.call("sub_agent", {"command": command} | ({"name": name} if name else {}), **options)


def test_they_run_together_each_with_its_own_history(host, model, replies):
    together = threading.Barrier(3, timeout=30)
    replies.update({name: [lambda request: f"{together.wait() * ''}{prompt_of(request)}!"] for name in "abc"})
    tasks = [{"task": "a", "persona": "You are terse.", "constraints": ["No lists."]}, {"task": "b"}, {"task": "c"}]
    progress = []
    result = host.call("sub_agent", {"tasks": json.dumps(tasks)}, on_progress=progress.append)
    assert (result["success"], [item["content"] for item in result["results"]]) == (True, ["a!", "b!", "c!"])
    assert [(told.done, told.total) for told in progress] == [(1, 3), (2, 3), (3, 3)]
    assert [(len(request["messages"]), offered(request)) for request in model.requests] == [(2, [])] * 3
    systems = {prompt_of(request): request["messages"][0]["content"] for request in model.requests}
    assert [("terse" in systems[name], "No lists." in systems[name]) for name in "ab"] == [(True,) * 2, (False,) * 2]


def test_one_failure_loses_no_other_result(host, replies):
    replies.update(bad=[Refusal(400, "Broken.")], endless=[tool_call("witness", command="look")])
    endless = {"name": "endless", "task": "endless", "tools": ["witness"], "max_iterations": 2}
    result = parallel(host, {"name": "bad", "task": "bad"}, endless, {"name": "good", "task": "good"})
    assert (result["success"], result["success_count"], result["failed"]) == (False, 1, ["bad", "endless"])
    bad, endless, good = result["results"]
    assert "Broken." in bad["error"]
    assert (endless["iterations"], endless["tools_used"]) == (2, ["witness"])
    assert "max_iterations" in endless["error"]
    assert (good["content"], good["error"]) == ("Done.", None)


def test_an_answer_that_is_cut_or_missing_is_a_failure_that_keeps_its_text(host, replies):
    replies.update(long=[Reply({"role": "assistant", "content": "The first half"}, finish_reason="length")], mute=[" "])
    cut, mute = parallel(host, {"task": "long"}, {"task": "mute"})["results"]
    assert (cut["success"], cut["content"], cut["stop_reason"]) == (False, "The first half", "length")
    assert ("cut off" in cut["error"], "without an answer" in mute["error"]) == (True, True)


def test_a_sub_agent_whose_model_fails_still_counts_its_tokens(host, replies):
    replies["bad"] = [tool_call("witness", command="look"), Refusal(400, "Broken.")]
    assert parallel(host, {"task": "bad", "tools": ["witness"]})["results"][0]["total_tokens"] > 0


def test_it_gets_no_tool_that_its_parent_lacks_or_didnt_give(host, model, replies):
    replies["sneak"] = [tool_call("witness", command="look"), "Tried."]
    greedy = parallel(host, {"task": "greedy", "tools": ["witness"]}, allowed_tools=["sub_agent"])
    assert "no tool witness" in greedy["results"][0]["error"]
    assert model.requests == []
    parallel(host, {"task": "sneak", "tools": ["skill_manager"]})
    assert (offered(model.requests[-1]), model.results[0]["error_type"]) == (["skill_manager"], "denied")


def test_it_inherits_its_parents_model_context_approver_and_step_limit(host, model, replies):
    child = {"task": "child", "tools": ["witness"], "max_iterations": 99}
    replies["parent"] = [tool_call("sub_agent", command="parallel", tasks=[child]), "Finished."]
    replies["child"] = [[tool_call("witness", command="look"), tool_call("witness", command="wipe")]]
    asked = []
    agent = AgentLoop(host, "chosen", client=model.client(), max_steps=2, approve=lambda it: asked.append(it) or True)
    run = agent.run("parent", session_id="s1", platform_context={"user_id": "7"})
    assert run.calls[0].result["results"][0]["iterations"] == 2
    assert "your own limit" in run.calls[0].result["results"][0]["error"]
    assert {request["model"] for request in model.requests} == {"chosen"}
    looked, wiped = (json.loads(message["content"]) for message in model.requests[2]["messages"][-2:])
    assert (looked["platform_context"], wiped, len(asked)) == ({"user_id": "7"}, {"wiped": True}, 2)
    assert [message["content"] for message in agent.conversations.messages("s1") if message["role"] == "user"] == [
        "parent"
    ]


def test_nesting_ends(host, model, replies):
    again = tool_call("sub_agent", command="parallel", tasks=[{"task": "spawn", "tools": ["sub_agent"]}])
    replies["spawn"] = [again, "Back."]
    assert AgentLoop(host, client=model.client()).run("spawn").text == "Back."
    assert len(model.requests) == 6
    assert "at most 2 deep" in model.requests[3]["messages"][-1]["content"]


def test_bad_and_excess_tasks_start_nothing(host, model):
    assert parallel(host, *[{"task": "t"}] * 9)["error_type"] == "too_large"
    for tasks in ([], [{"task": "t"}, {"name": "a"}], [{"task": "t", "name": "a"}] * 2, [{"task": "t", "tool": "x"}]):
        assert parallel(host, *tasks)["error_type"] == "invalid_arguments"
    assert (model.requests, ask(host, "list")["count"]) == ([], 0)


def test_the_number_that_run_at_once_is_bounded(model, home, threads):
    home.settings("cells:\n  sub_agent: {max_running: 2}")
    host, cancellation = home.host(), Cancellation()
    first = threads.submit(parallel, host, {"task": "hang"}, {"task": "hang"}, cancellation=cancellation)
    wait_until(lambda: len(model.requests) == 2)
    assert "At most 2" in parallel(host, {"task": "t"})["error"]
    cancellation.cancel()
    assert first.result(30)["success_count"] == 0
    assert parallel(host, {"task": "t"})["success"]


def test_only_its_own_conversation_sees_and_cancels_it(host, threads):
    mine = {"session_id": "s1", "platform_context": {"user_id": "1"}}
    call = threads.submit(parallel, host, {"name": "slow", "task": "hang"}, {"name": "quick", "task": "t"}, **mine)
    wait_until(lambda: ask(host, "status", "quick", **mine).get("status") == "done")
    assert ask(host, "status", "slow", **mine)["status"] == "running"
    assert ask(host, "status")["count"] == 2
    others = [{"session_id": "s2"}, {"platform_context": {"user_id": "2"}}, {"allowed_tools": ["sub_agent"]}]
    for other in others:
        assert ask(host, "list", **mine | other)["count"] == 0
        assert "no sub-agent" in ask(host, "cancel", "slow", **mine | other)["error"]
    assert ask(host, "cancel", "slow", **mine)["success"]
    assert [item["error"] for item in call.result(30)["results"]] == ["It was cancelled.", None]
    assert ask(host, "status", "quick", **mine)["result"]["content"] == "Done."


def test_a_trace_names_the_command_under_any_plan(home, model, replies):
    class Planner:
        @hookimpl
        def cellhost_plan_tools(self, spec):
            plan = [ToolSpec("pair", ("one", "two"), "action"), ToolSpec("single", ("two",))]
            return plan if spec.name == "pair" else None

    home.cell("pair", "def _cmd_one(self, command: str): return 1\ndef _cmd_two(self): return 2")
    replies["Count."] = [[tool_call("pair", action="one", command="ls"), tool_call("single")], "Done."]
    task = {"name": "counter", "task": "Count.", "tools": ["pair", "single"]}

    [result] = parallel(home.host(plugins=[Planner()]), task)["results"]
    assert result["tool_traces"] == [
        {"tool": "pair", "command": "one", "success": True},
        {"tool": "single", "command": "two", "success": True},
    ]
