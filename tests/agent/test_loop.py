import asyncio
import threading
import time
import uuid

import pytest
from openai import DefaultAsyncHttpxClient, DefaultHttpxClient, omit

from cellhost import AgentLoop, CallError, Cancellation, CellhostError, hookimpl
from cellhost.agent import CallFinished, CallProgress, CallStarted, RunResult, TextDelta, ToolsChanged, Usage
from cellhost.testing.model import Chunks, Refusal, Reply, tool_call
from support import wait_until


def offered(request):
    return [tool["function"]["name"] for tool in request.get("tools", ())]


async def collect(events):
    return [event async for event in events]


FORMS = {
    "run": lambda agent, *prompt, **options: agent.run(*prompt, **options),
    "arun": lambda agent, *prompt, **options: asyncio.run(agent.arun(*prompt, **options)),
    "stream": lambda agent, *prompt, **options: list(agent.stream(*prompt, **options))[-1],
    "astream": lambda agent, *prompt, **options: asyncio.run(collect(agent.astream(*prompt, **options)))[-1],
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
both_clients = pytest.mark.parametrize("client", ["client", "async_client"])


@every_form
@both_clients
def test_a_model_calls_a_tool_and_answers(loop, model, form, client, api):
    model.add(tool_call("notes", command="add", text="milk"), "I have noted that.")
    result = form(loop(client=getattr(model, client)()), "Note: milk")
    assert (result.text, result.stop_reason, result.steps) == ("I have noted that.", "done", 2)
    assert result.usage == Usage(input_tokens=20, output_tokens=10)
    assert [(call.tool, call.result) for call in result.calls] == [("notes", {"added": "milk"})]
    assert model.results == [{"added": "milk"}]


@both_clients
def test_the_sync_forms_work_inside_an_event_loop(loop, model, client):
    model.add("one", "two")
    agent = loop(client=getattr(model, client)())

    async def main():
        return agent.run("a").text, list(agent.stream("b"))[-1].text

    assert asyncio.run(main()) == ("one", "two")


def test_the_sync_forms_work_on_the_event_loop_that_an_async_client_lives_on(loop, model):
    model.add("zero", "one", "two", "three", "four", "five")
    agent = loop(client=model.async_client(max_retries=0, timeout=20))

    async def main():
        await agent.client.chat.completions.create(model="m", messages=[{"role": "user", "content": "a"}])
        runs = [agent.run("b"), await agent.arun("c"), list(agent.stream("d"))[-1], await agent.arun("e")]
        return [run.text for run in runs]

    assert [*asyncio.run(main()), agent.run("f").text] == ["one", "two", "three", "four", "five"]


def test_an_async_client_outlives_its_first_event_loop(loop, model):
    model.add("one", "two", "three")
    agent = loop(client=model.async_client(max_retries=0))
    assert [asyncio.run(agent.arun("a")).text for _ in range(3)] == ["one", "two", "three"]


def test_a_user_s_own_http_client_is_never_passed_by(loop, model):
    async def note(request):
        seen.append(request)

    seen = []
    model.add("zero", "one", "two")
    agent = loop(client=model.async_client(http_client=DefaultAsyncHttpxClient(event_hooks={"request": [note]})))
    agent.run("a")

    async def main():
        await agent.arun("a")
        return agent.run("b").text

    assert asyncio.run(main()) == "two"
    assert len([request for request in seen if request.method == "POST"]) == len(model.requests) == 3


def test_events_come_typed_and_in_order(loop, model, notes):
    def write_a_cell(request):
        notes.cell("fresh", "def _cmd_go(self): return 1")
        agent.host.reload()
        return tool_call("notes", command="add", text="milk")

    model.add(write_a_cell, "Noted, and gladly.")
    agent = loop()
    started, progress, finished, changed, *text, result = agent.stream("Note: milk")
    assert started == CallStarted("call_1", "notes", {"command": "add", "text": "milk"})
    assert progress == CallProgress("call_1", "notes", "saved", 1, 1)
    assert (type(finished), finished.result) == (CallFinished, {"added": "milk"})
    assert changed == ToolsChanged(agent.host.version, ("fresh",), (), ())
    assert text == [TextDelta("Noted, a"), TextDelta("nd gladl"), TextDelta("y.")]
    assert isinstance(result, RunResult)
    before, after = map(offered, model.requests)
    assert [name for name in after if name != "fresh"] == before != after


def test_the_calls_of_a_reply_run_together_and_answer_in_order(loop, model, notes):
    for name, other in [("left", "right"), ("right", "left")]:
        body = f"""
            def _cmd_meet(self):
                open({name!r}, "w").close()
                while not os.path.exists({other!r}):
                    time.sleep(0.01)
                return {name!r}
        """
        notes.cell(name, body, "import os, time")
    model.add([tool_call("left"), tool_call("notes", command="count"), tool_call("right")], "Met.")
    loop().run("Meet")
    assert model.results == [{"result": "left"}, {"count": 0}, {"result": "right"}]


def test_calls_to_one_cell_keep_the_order_of_the_reply(loop, model, notes):
    model.add([tool_call("notes", command="add", text=str(number)) for number in range(30)], "Done.")
    loop().run("Count")
    assert (notes.path / "workspace/notes.txt").read_text().split() == [str(number) for number in range(30)]


def test_the_allow_list_hides_and_denies(loop, model, notes):
    notes.cell("other", "def _cmd_go(self): return 1")
    model.add(tool_call("other"), "No luck.")
    loop(tools=["notes"]).run("Go")
    assert offered(model.requests[0]) == ["notes"]
    assert model.results[0]["error_type"] == "denied"


def test_request_options_reach_the_server(loop, model, notes):
    notes.settings("model: {options: {temperature: 1, seed: 7}}")
    model.add("one", "two")
    options = {"temperature": 0, "tool_choice": "auto", "extra_body": {"top_k": 3}, "timeout": 30, "top_p": omit}
    loop(request_options=options, system_prompt="Be brief.", tools=["notes"]).run("a")
    loop(request_options=options, system_prompt="", tools=[]).run("b")
    first, second = model.requests
    assert first.items() >= {"temperature": 0, "seed": 7, "top_k": 3, "tool_choice": "auto"}.items()
    assert first["messages"][0] == {"role": "system", "content": "Be brief."}
    assert second.keys() == {"model", "messages", "temperature", "seed", "top_k"}
    assert second["messages"] == [{"role": "user", "content": "b"}]


@pytest.mark.parametrize(
    ("options", "culprit"), [({"max_steps": 0}, "max_steps"), ({"request_options": {"tools": []}}, "tools")]
)
def test_a_wrong_option_is_named(loop, options, culprit):
    with pytest.raises(CellhostError, match=culprit):
        loop(**options)


@pytest.mark.parametrize("session_id", ["", "a\udc80", uuid.UUID(int=1)], ids=["empty", "surrogate", "uuid"])
def test_a_session_id_that_names_nothing_is_refused(loop, session_id):
    with pytest.raises(CellhostError, match="session id must be text"):
        loop().run("Hello", session_id=session_id)


def test_a_prompt_is_text_or_parts_and_never_messages(loop, model):
    model.add("Hello.")
    loop().run(parts := [{"type": "text", "text": "Hello"}])
    assert model.requests[0]["messages"][-1] == {"role": "user", "content": parts}
    for prompt in (None, ["Hello"], [{"role": "user", "content": "Hello"}]):
        with pytest.raises(TypeError, match="A prompt is text"):
            loop().run(prompt)


@pytest.mark.parametrize(("limit", "steps"), [({"max_steps": 3}, 3), ({"max_total_tokens": 20}, 2)])
def test_limits_end_a_run(loop, model, limit, steps):
    model.add(*[tool_call("notes", command="count")] * 5)
    result = loop(**limit).run("Go on for ever")
    assert (result.stop_reason, result.steps, len(model.requests)) == (*limit, steps, steps)


def test_the_token_limit_holds_when_the_server_counts_nothing(loop, model):
    model.add(*[Reply({"tool_calls": [tool_call("notes", command="count")]}, usage=None)] * 5)
    result = loop(max_total_tokens=50).run("Go on for ever")
    assert (result.stop_reason, result.steps, result.usage) == ("max_total_tokens", 1, Usage())


def test_a_retry_waits_as_long_as_it_is_told(loop, model):
    times = []
    lines = [Refusal(429, headers={"Retry-After": "1"}), "At last."]
    model.add(*[lambda request, line=line: times.append(time.monotonic()) or line for line in lines])
    assert loop(client=model.client(max_retries=1)).run("Hello").text == "At last."
    assert times[1] - times[0] >= 1


@every_form
@both_clients
def test_cancelling_ends_a_run_that_waits_for_the_model(loop, model, form, client, api):
    cancellation, released = Cancellation(), threading.Event()
    model.add(lambda request: cancellation.cancel() or (released.wait(60) and "Too late."))
    result = form(loop(client=getattr(model, client)()), "Hello", cancellation=cancellation)
    released.set()
    assert (result.stop_reason, result.text) == ("cancelled", "")


def test_closing_a_stream_keeps_what_was_said_and_hangs_up(loop, model):
    hung_up = threading.Event()

    def endless():
        try:
            while True:
                yield {"choices": [{"delta": {"content": "la "}}]}
                time.sleep(0.01)
        finally:
            hung_up.set()

    model.add(lambda request: Chunks(endless()))
    agent = loop()
    events = agent.stream("Sing", session_id="s")
    assert next(events) == TextDelta("la ")
    events.close()
    assert agent.conversations.messages("s")[-1]["content"].startswith("la ")
    assert hung_up.wait(20)


def test_cancelling_a_task_stops_its_call(loop, model, notes):
    model.add(tool_call("notes", command="hang"))
    agent = loop()

    async def main():
        task = asyncio.create_task(agent.arun("Hang", session_id="s"))
        await asyncio.to_thread(wait_until, (notes.path / "workspace/hanging").exists)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(main())
    assert agent.host.call("notes", {"command": "count"}) == {"count": 0}
    assert "cancelled" in agent.conversations.messages("s")[-1]["content"]


def test_a_cancelled_run_leaves_behind_an_approver_that_cannot_be_stopped(loop, model, notes):
    notes.settings("require_approval: [notes]")
    cancellation, released = Cancellation(), threading.Event()
    model.add([tool_call("notes", command="add", text=text) for text in "ab"])
    agent = loop(approve=lambda approval: cancellation.cancel() or released.wait(60))
    result = agent.run("Note", cancellation=cancellation)
    released.set()
    assert result.stop_reason == "cancelled"
    assert [call.result["error_type"] for call in result.calls] == ["denied", "denied"]
    assert all("didn't run" in call.result["error"] for call in result.calls)
    assert agent.host.call("notes", {"command": "count"}, approve=lambda approval: True) == {"count": 0}


async def agree_later(approval):
    await asyncio.sleep(0)
    return True


@pytest.mark.parametrize("form", [FORMS["run"], FORMS["arun"]], ids=["run", "arun"])
@pytest.mark.parametrize(
    ("approve", "outcome"),
    [
        (None, "cellhost call notes.add"),
        (lambda _: False, "said no"),
        (lambda _: True, "added"),
        (agree_later, "added"),
    ],
)
def test_a_marked_command_runs_only_if_a_person_agrees(loop, model, notes, form, approve, outcome):
    notes.settings("require_approval: [notes.add]")
    model.add(tool_call("notes", command="add", text="milk"), "Done.")
    form(loop(approve=approve), "Note: milk")
    assert outcome in str(model.results[0])
    assert (notes.path / "workspace/notes.txt").exists() == (outcome == "added")


@pytest.mark.parametrize(("form", "client"), [("run", "client"), ("arun", "async_client")])
def test_a_cell_s_loop_inherits_from_its_caller(loop, model, notes, form, client):
    notes.settings("{sandbox: {whitelist: [boss]}, require_approval: [notes.add]}")
    notes.cell("secret", "def _cmd_go(self): return 1")
    body = """
        def _cmd_go(self):
            agent = self.current_call().agent(tools=["notes", "secret"])
            return {"depth": agent.depth, "text": agent.run("Note: milk").text}
    """
    notes.cell("boss", body)
    model.add(tool_call("boss"), tool_call("notes", command="add", text="milk"), "Noted.", "Delegated.")
    options = {"tools": ["boss", "notes"], "request_options": {"seed": 7}}
    asked = []
    options["approve"] = lambda approval: asked.append(approval.session_id) or agree_later(approval)
    agent = loop(client=getattr(model, client)(), **options)
    assert FORMS[form](agent, "Delegate", session_id="s").calls[0].result == {"depth": 1, "text": "Noted."}
    assert (asked, len(agent.conversations.messages("s"))) == (["s"], 4)
    inner = model.requests[2]
    assert (inner["model"], inner["seed"], offered(inner)) == ("scripted", 7, ["notes"])
    assert inner["messages"][-1]["content"] == '{"added":"milk"}'


@pytest.fixture
def boss(notes):
    """A cell in the host that runs a loop of its own, with the options that `platform_context` holds."""
    notes.settings("sandbox: {whitelist: [boss]}")
    body = """
        def _cmd_go(self):
            call = self.current_call()
            return call.agent(**call.platform_context or {}).run("Go").stop_reason
    """
    notes.cell("boss", body)


def test_a_cell_s_loop_spends_the_tokens_of_its_caller_s_run(boss, loop, model):
    count = tool_call("notes", command="count")
    agent = loop(max_total_tokens=40)
    for _ in range(2):  # Each run has the whole limit.
        model.add(tool_call("boss"), tool_call("boss"), count)
        result = agent.run("Go")
        assert (result.stop_reason, result.usage.total_tokens) == ("max_total_tokens", 45)
        assert result.calls[0].result == {"result": "max_total_tokens"}
    assert len(model.requests) == 6


def test_one_server_s_headers_do_not_go_to_another(boss, loop, model):
    seen = []
    other = model.client(http_client=DefaultHttpxClient(event_hooks={"request": [seen.append]}))
    model.add(tool_call("boss"), "Inner.", "Outer.")
    loop(request_options={"extra_headers": {"x-key": "secret"}}).run("Go", platform_context={"client": other})
    assert ["x-key" in request.headers for request in seen] == [False]


def test_cells_get_the_context_and_the_model_does_not(loop, model, notes):
    notes.cell("who", "def _cmd_go(self, session_id, platform_context): return [session_id, len(platform_context)]")
    model.add(tool_call("who", session_id="forged"), "Done.")
    loop().run("Who?", session_id="s", platform_context={"chat": "private-chat"})
    assert model.results == [{"result": ["s", 1]}]
    assert "private-chat" not in str(model.requests)


def test_plugins_hear_of_each_request(notes, model):
    class Listener(list):
        __hash__ = object.__hash__

        @hookimpl
        def cellhost_model_replied(self, exchange):
            self.append(exchange)

    model.add("Hello.", Refusal(400))
    agent = AgentLoop(notes.host(plugins=[heard := Listener()]), "scripted", client=model.client())
    agent.run("Hello", session_id="s")
    with pytest.raises(CellhostError):
        agent.run("Again")
    good, bad = heard
    assert (good.base_url, good.session_id, good.finish_reason, good.input_tokens) == (model.base_url, "s", "stop", 10)
    assert (good.error_type, bad.error_type) == (None, "BadRequestError")


def test_a_cancellation_can_end_a_command():
    cancellation = Cancellation()
    cancellation.raise_if_cancelled()
    cancellation.cancel()
    with pytest.raises(CallError) as caught:
        cancellation.raise_if_cancelled()
    assert caught.value.result.items() >= {"error_type": "denied", "cancelled": True}.items()
