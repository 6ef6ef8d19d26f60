"""The two APIs of the openai package, the hook that chooses one, and conversations that move between them."""

import asyncio
import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import httpx2
import openai
import pydantic
import pytest

from cellhost import AgentLoop, CellhostError, hookimpl
from cellhost.agent import ModelError, Notice, ReasoningDelta, TextDelta, Usage
from cellhost.models import Model, ToolCall
from cellhost.testing.model import Chunks, Refusal, Reply, ScriptedModel, tool_call
from support import ROOT
from support.models import calls, image_block, picture, says, sent, sent_text

COUNT = tool_call("notes", command="count")


def kinds(request):
    return [item.get("type") or item["role"] for item in sent(request)]


def test_the_default_model_is_current_and_named_in_one_place(common_host):
    name = common_host.settings.model.name
    assert f'"{name}"' not in Path(openai.types.shared.chat_model.__file__).read_text().partition("Deprecated")[2]
    assert [path.name for path in ROOT.glob("src/**/*.py") if name in path.read_text()] == ["settings.py"]


@pytest.mark.parametrize(
    ("base_url", "expected"),
    [
        (None, "responses"),
        ("https://eu.api.openai.com/v1", "responses"),
        ("https://mine.openai.azure.com/openai/v1/", "responses"),
        ("https://api.openai.com.example.org/v1", "chat"),
        ("https://notapi.openai.com/v1", "chat"),
        ("http://localhost:11434/v1", "chat"),
    ],
)
def test_auto_goes_by_the_address(common_host, base_url, expected):
    def answer(request):
        paths.append(request.url.path)
        return httpx2.Response(400)

    paths = []
    http = httpx2.Client(transport=httpx2.MockTransport(answer))
    with pytest.raises(ModelError):
        AgentLoop(common_host, client=openai.OpenAI(api_key="k", base_url=base_url, http_client=http)).run("Hi")
    assert [path.endswith("/responses") for path in paths] == [expected == "responses"]


@pytest.mark.parametrize(
    ("version", "deployment", "path", "name"),
    [
        ("2025-04-01-preview", None, "/openai/responses", "scripted"),
        ("2025-04-01-preview", "mine", "/openai/responses", "mine"),
        ("2024-10-21", "mine", "/openai/deployments/mine/chat/completions", "scripted"),
    ],
)
def test_azure(loop, model, version, deployment, path, name):
    class ToLoopback(httpx2.HTTPTransport):
        def handle_request(self, request):
            request.url = httpx2.URL(model.base_url).copy_with(raw_path=request.url.raw_path)
            return super().handle_request(request)

    options = {"api_key": "k", "api_version": version, "azure_deployment": deployment}
    http = httpx2.Client(transport=ToLoopback())
    client = openai.AzureOpenAI(azure_endpoint="https://mine.openai.azure.com", http_client=http, **options)
    model.add(calls(COUNT, reasoning="Hm."), "None.")
    assert loop(client=client).run("Count").text == "None."
    assert (model.paths, model.requests[0]["model"]) == ([path] * 2, name)


def test_reasoning_is_an_event_and_goes_back_to_its_model(loop, model, api, streamed):
    usage = {"prompt_tokens": 20, "completion_tokens": 9, "total_tokens": 29}
    usage |= {"prompt_tokens_details": {"cached_tokens": 8}, "completion_tokens_details": {"reasoning_tokens": 6}}
    model.add(calls(COUNT, reasoning="I should count them.", usage=usage), says("None.", reasoning=""), "Yes.")
    agent = loop()
    *events, result = agent.stream("Count", session_id="s")
    assert "".join(event.text for event in events if isinstance(event, ReasoningDelta)) == "I should count them."
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == result.text == "None."
    assert result.usage == Usage(30, 14, cached_tokens=8, reasoning_tokens=6)
    loop().run("Sure?", session_id="s")
    assert ["I should count" in sent_text(request) for request in model.requests] == [False, True, True]
    if api == "responses":
        assert {request["store"] for request in model.requests} == {False}
        assert kinds(model.requests[2])[2:-1] == [
            *("reasoning", "function_call", "function_call_output"),
            *("reasoning", "message"),
        ]


def test_a_conversation_moves_between_apis_models_and_servers(loop, model):
    agent = loop()
    with ScriptedModel(as_openai=True) as other:
        elsewhere = loop(client=other.client())
        stops = [
            (agent, model, {"api": "responses"}),
            (agent, model, {"api": "chat"}),
            (agent, model, {"api": "responses", "model": "another"}),
            (elsewhere, other, {"api": "chat"}),
            (elsewhere, other, {"api": "responses"}),
            (agent, model, {"api": "responses"}),
        ]
        for number, (runner, server, options) in enumerate(stops):
            call = COUNT | {"id": f"functions.notes:{number}"}
            server.add(calls(call, reasoning=f"thought {number}" * (number != 3) or None), f"answer {number}")
            runner.run(f"question {number}", session_id="s", **options)
            first = sent_text(server.requests[-2])
            assert re.findall(r"answer (\d)", first) == [str(earlier) for earlier in range(number)]
            assert re.findall(r"thought (\d)", first) == ["0"] * (number == 5)
        assert other.refused == []


@pytest.mark.parametrize("field", [{"reasoning_content": "Hm."}, {"channel": "analysis"}])
def test_a_server_that_refuses_its_own_fields_gets_none(loop, field):
    lines = [Reply(calls(COUNT).message | field) for _ in range(4)]
    with ScriptedModel(*lines, "Done.", "Again.", as_openai=True) as strict:
        agent = loop(client=strict.client(max_retries=0))
        assert agent.run("Go", session_id="s").text == "Done."
        assert len(strict.requests) == 5 + 2
        assert agent.run("More", session_id="s").text == "Again."
    assert agent.conversations.messages("s")[1].items() >= field.items()


def test_reasoning_that_the_server_can_no_longer_read_is_left_out(loop, model):
    def forgetful(request):
        return Refusal(400, "Bad encrypted content.") if "reasoning" in kinds(request) else "Fine."

    model.add(calls(COUNT, reasoning="Hm."), "None.", forgetful, forgetful)
    agent = loop(api="responses")
    agent.run("Count", session_id="s")
    assert agent.run("Sure?", session_id="s").text == "Fine."
    assert model.results == [{"count": 0}]


def test_a_server_that_takes_only_its_own_form_of_id_gets_that(loop, model):
    def mistral(request):
        ids = [message["tool_call_id"] for message in request["messages"] if message["role"] == "tool"]
        return "Fine." if re.fullmatch("[a-zA-Z0-9]{9}", ids[0]) else Refusal(400, "The id must have a length of 9.")

    model.add(COUNT, "None.", mistral, mistral)
    loop().run("Count", session_id="s")
    assert loop(model="mistral").run("Sure?", session_id="s").text == "Fine."


def test_a_model_that_does_not_reason_is_not_asked_for_its_reasoning(loop, model):
    model.add(Refusal(400, "Encrypted content is not supported with this model."), "One.", "Two.")
    agent = loop(api="responses")
    assert [agent.run("Hi").text for _ in range(2)] == ["One.", "Two."]
    assert ["include" in request for request in model.requests] == [True, False, False]


@pytest.mark.parametrize(("reason", "stop"), [("length", "length"), ("content_filter", "content_filter")])
def test_a_reply_that_ends_in_its_reasoning_leaves_a_usable_history(loop, model, api, streamed, reason, stop):
    model.add(says(None, finish_reason=reason, reasoning="Hm"), "Next.")
    assert loop().run("Go", session_id="s").stop_reason == stop
    assert loop().run("Go on", session_id="s").text == "Next."
    assert "(no reply)" in sent_text(model.requests[1])


@pytest.mark.parametrize(
    ("reason", "stop"),
    [("model_length", "length"), ("MAX_TOKENS", "length"), ("content_filter: SPII", "content_filter"), ("eos", "done")],
)
def test_each_server_s_word_for_an_ending_is_understood(loop, model, streamed, reason, stop):
    model.add(says("Once", finish_reason=reason))
    assert loop().run("Go").stop_reason == stop


@pytest.mark.parametrize("reason", ["error", "function_call_filter: MALFORMED_FUNCTION_CALL", "OTHER"])
def test_a_failed_reply_is_asked_for_again_and_never_stored(loop, model, streamed, reason):
    failed = says(None, finish_reason=reason)
    model.add(failed, "Whole.", failed, failed, failed)
    agent = loop()
    *events, result = agent.stream("Go", session_id="s")
    assert (result.text, result.stop_reason, result.usage.total_tokens) == ("Whole.", "done", 30)
    assert [reason in event.text for event in events if isinstance(event, Notice)] == [True]
    with pytest.raises(ModelError, match=reason) as caught:
        agent.run("Again", session_id="s")
    assert (caught.value.usage.total_tokens, len(agent.conversations.messages("s"))) == (45, 2)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        (Chunks([{"type": "response.output_text.delta", "delta": "a"}]), "ended early"),
        (Chunks([{"type": "error", "message": "Overloaded", "code": None}]), "no usable reply: Overloaded"),
        (Chunks([{"type": "response.completed", "response": {"output": 5}}]), "isn't a reply of the Responses API"),
        (
            Chunks([{"type": "response.failed", "response": {"error": {"message": "Policy"}}}]),
            "no usable reply: Policy",
        ),
    ],
)
def test_an_unreadable_response_is_one_line_and_stores_nothing(loop, model, line, advice):
    model.add(line)
    agent = loop(api="responses")
    with pytest.raises(ModelError, match=advice) as caught:
        list(agent.stream("Go", session_id="s"))
    assert "\n" not in str(caught.value)
    assert agent.conversations.messages("s") == []


@pytest.mark.parametrize("client", ["client", "async_client"])
def test_an_unknown_model_s_error_lists_some_that_exist(loop, api, client):
    with ScriptedModel(models=["embedder", "scripted-2"]) as server, pytest.raises(ModelError) as caught:
        loop(client=getattr(server, client)()).run("Hi")
    assert re.search(r"has no model 'scripted'.*`model.name`.*such as scripted-2, embedder\.", str(caught.value))


def test_chat_s_options_are_translated_for_responses(loop, model):
    model.add("{}")
    options = {"max_tokens": 99, "reasoning_effort": "low", "reasoning": {"summary": "auto"}}
    options["response_format"] = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}}
    options["tool_choice"] = {"type": "function", "function": {"name": "notes"}}
    loop(api="responses", request_options=options).run("Hi")
    assert (
        model.requests[0].items()
        >= {
            "max_output_tokens": 99,
            "reasoning": {"summary": "auto", "effort": "low"},
            "text": {"format": {"type": "json_schema", "name": "a", "schema": {"type": "object"}}},
            "tool_choice": {"type": "function", "name": "notes"},
        }.items()
    )


class Weather(pydantic.BaseModel):
    celsius: float


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"request_options": {"response_format": Weather}}, "output=T"),
        ({"request_options": {"text_format": Weather}, "api": "responses"}, "output=T"),
        ({"request_options": {"seed": 1}, "api": "responses"}, "`seed`.*`model.api` to `chat`"),
        ({"request_options": {"previous_response_id": "a"}, "api": "responses"}, "keeps the conversation"),
        ({"client": httpx2.Client()}, "not httpx2.Client.*pydantic-ai"),
        ({"api": "response"}, "Did you mean 'responses'"),
        ({"api": "pydantic-ai", "client": None}, "cellhost-pydantic-ai isn't installed"),
        ({"client": None}, "Set OPENAI_API_KEY"),
    ],
)
def test_what_cannot_work_is_refused_at_once(loop, notes, options, advice):
    notes.settings("blocked_plugins: [pydantic-ai]")
    with pytest.raises(CellhostError, match=advice) as caught:
        loop(**options)
    assert "\n" not in str(caught.value)


def test_the_model_of_the_manual_s_plugin(notes):
    page = (ROOT / "docs/models.md").read_text().partition("## A plugin for another API")[2]
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    host = notes.host(plugins=[names["EchoPlugin"]()])
    assert AgentLoop(host, api="echo").run("Hello").text == "You said: Hello"


def test_a_plugin_s_model_calls_tools_and_is_opened_anew_after_a_fork(notes):
    class Counter(Model):
        def send(self, request, response, waiter):
            if request.messages[-1].role == "tool":
                response.add_text(f"{request.messages[-1].text} from {self.address}")
            else:
                response.calls = [ToolCall("", "find_tools", json.dumps({"query": "notes"}))]

    class Plugin:
        @hookimpl
        def cellhost_open_model(self, settings):
            return Counter(settings.name, settings.api, str(os.getpid()))

    agent = AgentLoop(notes.host(plugins=[Plugin()]), api="counter", max_tools=2, tools=["notes", "file", "memory"])
    assert re.search(rf"Keeps notes.* from {os.getpid()}$", agent.run("Go").text)
    if (child := os.fork()) == 0:
        try:
            os._exit(not agent.run("Go").text.endswith(f"from {os.getpid()}"))
        finally:
            os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


def test_the_manual_s_settings_for_ollama_fit_its_context(loop, model, notes):
    page = (ROOT / "docs/models.md").read_text()
    notes.settings(re.search(r"```yaml\n([^`]*Ollama[^`]*)```", page)[1])
    model.add(tool_call("find_tools", query="schedule a task"), "Done.")
    loop().run("Note: milk")
    assert max(len(json.dumps(request, separators=",:")) for request in model.requests) / 3 < 4096 * 7 / 8
    assert [
        '"name": "notes"' in json.dumps(model.requests[0]),
        '"name": "scheduler"' in json.dumps(model.requests[1]),
    ] == [True] * 2


@pytest.mark.parametrize(("share", "counted", "told"), [(0, 4096, True), (0, 1500, True), (4, 0, False), (6, 0, False)])
def test_the_user_is_told_when_the_server_has_cut_the_prompt(loop, model, share, counted, told):
    def counts(request):
        tokens = counted or len(json.dumps(request, separators=",:")) // share // 64 * 64 + 32  # Unlike a context.
        return says("Hi.", usage={"prompt_tokens": tokens, "completion_tokens": 1, "total_tokens": tokens + 1})

    model.add(counts)
    assert ["`model.context_tokens`" in text for text in loop().run("Hello").notices] == [True] * told


def test_a_response_that_the_server_failed_at_is_asked_for_again(loop, model, streamed):
    model.add(says(None, finish_reason="error"), "Whole.")
    assert loop(api="responses").run("Go").text == "Whole."


def test_a_server_that_wants_a_reply_after_each_result_gets_one(loop, model):
    def mistral(request):
        is_wrong = ("tool", "user") in pairwise(kinds(request))
        return Refusal(400, "Unexpected role 'user' after role 'tool'") if is_wrong else "Fine."

    model.add(tool_call("echo", value=image_block(picture())), *[mistral] * 3)
    agent = loop()
    agent.run("Look", session_id="s", max_steps=1)
    assert [agent.run("Go on", session_id="s").text for _ in range(2)] == ["Fine."] * 2
    assert model.images == [picture()]


def test_no_blank_text_is_sent_back(loop, model):
    asks = {"role": "assistant", "content": "\n\n", "tool_calls": [COUNT | {"id": "a"}]}
    model.add("Fine.")
    loop().run(
        "Go", messages=[{"role": "user", "content": " "}, asks, {"role": "tool", "tool_call_id": "a", "content": ""}]
    )
    assert [message["content"] for message in sent(model.requests[0])[1:]] == ["(empty)", None, "(empty)", "Go"]


def test_a_run_outlasts_another_event_loop_that_used_its_async_client(loop, model):
    def slow(request):
        return second_is_out.set() or (first_has_ended.wait(60) and "Second.")

    async def first():
        await agent.arun("a")
        second = pool.submit(asyncio.run, agent.arun("b"))
        await asyncio.to_thread(second_is_out.wait, 60)
        return second

    second_is_out, first_has_ended = threading.Event(), threading.Event()
    model.add("First.", slow)
    agent = loop(client=model.async_client(max_retries=0))
    with ThreadPoolExecutor() as pool:
        second = asyncio.run(first())
        first_has_ended.set()
        assert second.result().text == "Second."
