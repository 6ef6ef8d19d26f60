"""The odd things that servers send. The scripted model refuses any next request that a provider would."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellhost.agent import ModelError
from cellhost.models import ModelResponse
from cellhost.models.chat_reader import ChatReader
from cellhost.testing.model import Chunks, Refusal, Reply, ScriptedModel, tool_call


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def agent(request, loop):
    return loop(request_options={"stream": request.param}, tools=["notes"], max_result_chars=2000)


def raw_call(arguments, name="notes", **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def assemble(*chunks):
    reader = ChatReader(response := ModelResponse(len, len))
    for chunk in [*map(json.dumps, chunks), "[DONE]"]:
        reader.read_event(chunk)
    reader.finish()
    return response


def sent_back(model):
    return next(message for message in reversed(model.requests[-1]["messages"]) if message["role"] == "assistant")


def test_arguments_in_any_wrapping_become_the_text_of_an_object(agent, model):
    wanted = {"command": "add", "text": "milk"}
    forms = ["", None, wanted, json.dumps(json.dumps(wanted))]
    model.add([raw_call(form) for form in forms], "Done.")
    calls = agent.run("Go").calls
    assert [call.arguments for call in calls] == [{}, {}, wanted, wanted]
    assert model.results[2:] == [{"added": "milk"}] * 2
    held = [json.loads(call["function"]["arguments"]) for call in sent_back(model)["tool_calls"]]
    assert held == [{}, {}, wanted, wanted]


def test_arguments_sent_as_an_object_arrive_whole(agent, model):
    wanted = {"tag": None, "rows": [{"index": 0, "text": "a"}, {"index": 0, "text": "b"}]}
    model.add(raw_call(wanted), "Done.")
    assert agent.run("Go").calls[0].arguments == wanted


@pytest.mark.parametrize("ids", [("", ""), (None, None), ("same", "same"), (7, " ")])
def test_every_call_gets_an_id_of_its_own(agent, model, ids):
    calls = [tool_call("notes", text=text) | {"id": id} for text, id in zip("ab", ids, strict=True)]
    model.add(calls, calls, "Done.", calls, "Done again.")
    agent.run("Go", session_id="s")
    agent.run("Again", session_id="s")
    assert model.results == [{"added": "a"}, {"added": "b"}] * 3


@given(
    indexes=st.sampled_from([[0, 1, 2], [0, 0, 0], [None] * 3]),
    ids=st.sampled_from([["a", "b", "c"], [None] * 3, [""] * 3, ["a"] * 3]),
    repeated=st.sets(st.sampled_from(["id", "name"])),
    texts=st.lists(st.text(max_size=6), min_size=3, max_size=3),
    size=st.integers(1, 30),
)
def test_streamed_calls_are_told_apart_however_they_are_labelled(indexes, ids, repeated, texts, size):
    arguments = [json.dumps({"text": text}) for text in texts]
    parts = []
    for index, id, whole in zip(indexes, ids, arguments, strict=True):
        for start in range(0, len(whole), size):
            name = "notes" if not start or "name" in repeated else None
            part = raw_call(whole[start : start + size], name, index=index)
            parts.append(part | {"id": id if not start or "id" in repeated else None})
    calls = assemble(*(delta(tool_calls=[part]) for part in parts)).calls
    assert [(call.name, call.arguments) for call in calls] == [("notes", whole) for whole in arguments]


@pytest.mark.parametrize("labels", [[{"index": 0}, {"index": 1}], [{"id": "a"}, {"id": "b"}]])
def test_interleaved_calls_stay_apart(labels):
    first, second = labels
    parts = [raw_call("[1", **first), raw_call("[2", **second), raw_call("]", None, **first)]
    parts.append(raw_call(",3]", None, **second))
    calls = assemble(*(delta(tool_calls=[part]) for part in parts)).calls
    assert [call.arguments for call in calls] == ["[1]", "[2,3]"]


def test_two_calls_with_one_id_and_no_arguments_yet_stay_apart():
    parts = [raw_call("", id="a", index=0), raw_call("{}", None, index=0)] * 2
    assert len(assemble(*(delta(tool_calls=[part]) for part in parts)).calls) == 2


@pytest.mark.parametrize("label", [{"id": "a"}, {"index": 0}, {}])
def test_a_closing_chunk_that_repeats_the_name_is_no_second_call(label):
    parts = [raw_call(piece, **label) for piece in ("", "{}", "")]
    calls = assemble(*(delta(tool_calls=[part]) for part in parts)).calls
    assert [(call.name, call.arguments) for call in calls] == [("notes", "{}")]


def test_empty_chunks_are_passed_over_and_text_beside_a_call_is_kept(loop, model):
    both = delta(content="Let me see.", tool_calls=[tool_call("notes", command="count")])
    model.add(Chunks([{"choices": []}, {}, {"choices": [{"index": 0}]}, both, {"choices": [{"delta": None}]}]), "None.")
    list(loop().stream("Count"))
    assert sent_back(model)["content"] == "Let me see."
    assert model.results == [{"count": 0}]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [('{"text": "ab', "length"), ('{"text": "ab', "tool_calls"), ("", "length"), (" ", "length")],
)
def test_a_cut_off_call_is_not_run_and_retries_are_bounded(agent, model, arguments, reason):
    model.add(*[Reply({"tool_calls": [raw_call(arguments)]}, reason)] * 9)
    result = agent.run("Go")
    assert (result.stop_reason, result.steps) == ("broken_calls", 3)
    assert "nothing ran" in model.results[0]["error"].lower()
    assert not (agent.host.settings.workspace_dir / "notes.txt").exists()


@pytest.mark.parametrize("name", ["notes.count", "", None, "便签"])
def test_a_name_that_no_provider_takes_does_not_spoil_the_history(loop, model, name):
    model.add(raw_call("{}", name), "Sorry.")
    assert loop().run("Go").text == "Sorry."
    assert model.results[0]["error_type"] == "unknown_tool"


def test_a_provider_s_own_fields_come_back(agent, model):
    extras = {"reasoning_content": "the the the the the the", "reasoning_details": [{"type": "x", "data": "opaque"}]}
    signed = {"extra_content": {"google": {"thought_signature": "c2lnbmVk"}}}
    call = tool_call("notes", '{ "command":"count" }') | {"id": "a"} | signed
    message = {"role": "assistant", "content": None, "tool_calls": [call]} | extras
    model.add(Reply(message), "None.", "Still none.")
    agent.run("Count", session_id="s")
    agent.run("Sure?", session_id="s")
    assert message in model.requests[1]["messages"]
    assert message in model.requests[2]["messages"]


def test_streamed_details_are_joined_by_their_index():
    parts = [{"type": "text", "index": 0, "text": text} for text in "ab"] + [
        {"type": "sealed", "index": 0, "data": "z"}
    ]
    reply = assemble(*(delta(role="assistant", reasoning_details=[part]) for part in parts))
    assert reply.native == {"reasoning_details": [parts[0] | {"text": "ab"}, parts[2]]}


def test_lone_surrogates_from_anyone_are_replaced(loop, model, notes):
    notes.cell("odd", r"def _cmd_go(self, text: str = ''): return {'name': 'a\udc80'}")
    model.add([tool_call("odd"), tool_call("odd", '{"text": "\udc80"}')], "half \ud83d", "Fine.")
    agent = loop()
    assert list(agent.stream("Read \udc80", session_id="s"))[-1].text == "half ?"
    assert agent.run("And now?", session_id="s").text == "Fine."
    assert model.results == [{"name": "a?"}] * 2


def test_a_character_split_between_chunks_is_whole_again():
    pieces = ['{"a":"\ud83d', '\ude00"}']
    reply = assemble(*(delta(content=piece, tool_calls=[raw_call(piece, index=0)]) for piece in pieces))
    assert reply.text == reply.calls[0].arguments == '{"a":"😀"}'


def test_no_part_of_a_quoted_key_is_shown(loop, model):
    agent = loop()
    for padding in range(150, 400, 5):
        model.add(Chunks([["x" * padding + model.api_key]]))
        with pytest.raises(ModelError) as caught:
            agent.run("Go")
        assert model.api_key[:4] not in str(caught.value)


def test_values_with_no_json_form_are_readable(loop, model, notes):
    body = "def _cmd_go(self): return {datetime.datetime(2027, 1, 2): decimal.Decimal('1.50')}"
    notes.cell("prices", body, "import datetime, decimal")
    model.add(tool_call("prices"), "Done.")
    loop().run("Go")
    [(day, price)] = model.results[0].items()
    assert (day[:10], price) == ("2027-01-02", "1.50")


@pytest.mark.parametrize(
    ("message", "reason", "text", "stop"),
    [
        ({"content": "Once upon"}, "length", "Once upon", "length"),
        ({"content": None, "refusal": "I won't."}, "stop", "I won't.", "done"),
        ({"content": [{"type": "thinking"}, {"type": "text", "text": "Hi"}]}, "stop", "Hi", "done"),
        ({"content": None, "tool_calls": []}, "content_filter", "", "content_filter"),
    ],
)
def test_other_endings_leave_a_usable_history(agent, model, message, reason, text, stop):
    model.add(Reply(message, reason), "Next.")
    result = agent.run("Go", session_id="s")
    assert (result.text, result.stop_reason) == (text, stop)
    assert agent.run("Go on", session_id="s").text == "Next."


def broken_off():
    yield delta(tool_calls=[raw_call("{}", id="a")])
    raise ConnectionError


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        (Refusal(401, f"Bad key:\n{ScriptedModel.api_key}"), r"Bad key: \[redacted\].*Set OPENAI_API_KEY.*Ollama"),
        (Refusal(403, "Your region is not supported"), "answered 403: Your region is not supported.$"),
        (Refusal(404, "No route"), r"answered 404: No route.*model\.base_url"),
        (Refusal(400, "Use /v1/responses for tools"), "Set `model.api` to `responses`"),
        (Refusal(500, "On fire"), "answered 500: On fire"),
        (Chunks([delta(content="a"), {"error": {"message": "Overloaded"}}]), "no usable reply: Overloaded"),
        (Chunks([["odd"]]), "isn't a chat completion"),
        (Chunks([delta(tool_calls=["odd"])]), "malformed"),
        (lambda request: Chunks(broken_off()), "broke off"),
    ],
)
def test_a_failed_request_is_one_line_and_stores_nothing(loop, model, line, advice):
    model.add(line)
    agent = loop()
    with pytest.raises(ModelError, match=advice) as caught:
        list(agent.stream("Go", session_id="s"))
    assert "\n" not in str(caught.value)
    assert agent.conversations.messages("s") == []


def test_azure_is_told_the_deployment(loop, model):
    from openai import AzureOpenAI, DefaultHttpxClient

    seen = []
    http = DefaultHttpxClient(event_hooks={"request": [seen.append]})
    model.add("Hello.")
    loop(client=AzureOpenAI(azure_endpoint=model.base_url, api_key="k", api_version="1", http_client=http)).run("Hi")
    assert seen[0].url.path == "/v1/openai/deployments/scripted/chat/completions"
    assert seen[0].headers["api-key"] == "k"
