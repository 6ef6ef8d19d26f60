"""What the scripted model sends, as the openai package reads it."""

import base64
import json

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from cellhost.testing.model import Chunks, Reply, ScriptedModel, tool_call

USER = {"role": "user", "content": "Hello"}
CALLS = [tool_call("add", a=1, b=20000) | {"id": "one"}, tool_call("now") | {"id": "two"}]
USAGE = {
    "prompt_tokens": 9,
    "completion_tokens": 7,
    "total_tokens": 16,
    "prompt_tokens_details": {"cached_tokens": 4},
    "completion_tokens_details": {"reasoning_tokens": 3},
}
FULL = Reply({"role": "assistant", "content": "Let me add them.", "tool_calls": CALLS}, None, USAGE, "First, a sum.")
LINES = {
    "text": "Hello there, world.",
    "empty": "",
    "calls": CALLS,
    "everything": FULL,
    "hidden reasoning": Reply({"role": "assistant", "content": "Yes."}, reasoning=""),
    "refusal": Reply({"role": "assistant", "content": None, "refusal": "I won't do that."}),
    "length": Reply({"role": "assistant", "content": "Once upon"}, "length"),
    "filter": Reply({"role": "assistant", "content": None}, "content_filter", None),
}
PNG = b"\x89PNG\r\n\x1a\n"


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def client(model):
    with model.client(max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def event_type():
    return TypeAdapter(ResponseStreamEvent)


def sent(endpoint, **request):
    """The JSON as it was sent, since the client itself validates nothing."""
    with endpoint.with_streaming_response.create(model="m", **request) as response:
        if not request.get("stream"):
            return response.json()
        return [json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: {")]


def image_url(data):
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


@pytest.mark.parametrize("line", LINES.values(), ids=LINES)
def test_chat_replies_have_the_sdk_s_types(model, client, line):
    model.add(line, line)
    ChatCompletion.model_validate(sent(client.chat.completions, messages=[USER]), strict=True)
    chunks = sent(client.chat.completions, messages=[USER], stream=True, stream_options={"include_usage": True})
    assert [ChatCompletionChunk.model_validate(chunk, strict=True) for chunk in chunks][-1].choices == []


@pytest.mark.parametrize("line", [*LINES.values(), Reply({}, "error")], ids=[*LINES, "failure"])
def test_responses_and_their_events_have_the_sdk_s_types(model, client, event_type, line):
    model.add(line, line)
    whole = Response.model_validate(sent(client.responses, input=[USER]), strict=True)
    events = [
        event_type.validate_python(event, strict=True) for event in sent(client.responses, input="Hi", stream=True)
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[-1].type == f"response.{whole.status}"
    assert [event.item for event in events if event.type == "response.output_item.done"] == events[-1].response.output


def test_the_sdk_assembles_a_chat_stream(model, client):
    model.add(FULL)
    with client.chat.completions.stream(model="m", messages=[USER]) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.content, message.reasoning_content) == ("Let me add them.", "First, a sum.")
    assert [(call.id, call.function.arguments) for call in message.tool_calls] == [
        ("one", '{"a": 1, "b": 20000}'),
        ("two", "{}"),
    ]


def test_the_sdk_assembles_a_responses_stream(model, client):
    model.add(FULL)
    with client.responses.stream(model="m", input=[USER]) as stream:
        events = list(stream)
        response = stream.get_final_response()
    snapshots = {event.output_index: event.snapshot for event in events if hasattr(event, "snapshot")}
    assert snapshots == {1: "Let me add them.", 2: '{"a": 1, "b": 20000}', 3: "{}"}
    thought = [event.delta for event in events if event.type == "response.reasoning_summary_text.delta"]
    assert thought == ["First, a", " sum."]
    reasoning, _, *calls = response.output
    assert reasoning.encrypted_content
    assert [(call.call_id, call.name) for call in calls] == [("one", "add"), ("two", "now")]
    usage = response.usage
    assert (usage.input_tokens_details.cached_tokens, usage.output_tokens_details.reasoning_tokens) == (4, 3)


@pytest.mark.parametrize(("name", "reason"), [("length", "max_output_tokens"), ("filter", "content_filter")])
def test_an_early_ending_is_an_incomplete_response(model, client, name, reason):
    model.add(LINES[name])
    response = client.responses.create(model="m", input="Hi")
    assert (response.status, response.incomplete_details.reason) == ("incomplete", reason)


def test_raw_events_are_sent_as_they_are_and_their_reasoning_may_come_back(model, client):
    item = {"type": "reasoning", "id": "rs_own", "summary": [], "encrypted_content": "sealed"}
    events = [{"type": "response.output_item.done", "item": item}, {"odd": True}]
    model.add(Chunks(events), "Taken.")
    assert sent(client.responses, input="Hi", stream=True) == events
    history = [USER, item, {"role": "assistant", "content": "Hi."}, USER]
    assert client.responses.create(model="m", input=history, store=False).output_text == "Taken."


def test_results_and_images_are_read_from_a_chat_request(model, client):
    model.add("Seen.")
    urls = [image_url(PNG + b"1"), "https://example.com/a.png"]
    messages = [
        {"role": "assistant", "tool_calls": CALLS},
        {"role": "tool", "tool_call_id": "one", "content": [{"type": "text", "text": '{"sum": 3}'}]},
        {"role": "tool", "tool_call_id": "two", "content": '{"cut'},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}} for url in urls]},
    ]
    client.chat.completions.create(model="m", messages=messages)
    assert (model.results, model.images) == ([{"sum": 3}, '{"cut'], [PNG + b"1"])


def test_results_and_images_are_read_from_a_responses_request(model, client):
    model.add("Seen.")
    first, second = ({"type": "input_image", "detail": "auto", "image_url": image_url(PNG + n)} for n in (b"1", b"2"))
    items = [
        {"role": "user", "content": [first]},
        {"type": "function_call", "call_id": "a", "name": "draw", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": [second, {"type": "input_text", "text": "[1]"}]},
    ]
    client.responses.create(model="m", input=items)
    assert (model.results, model.images) == ([[1]], [PNG + b"1", PNG + b"2"])


def test_azure_s_paths_are_served(model):
    model.add("One.", "Two.")
    with openai.AzureOpenAI(azure_endpoint=model.base_url.removesuffix("/v1"), api_key="k", api_version="1") as azure:
        assert azure.chat.completions.create(model="m", messages=[USER]).choices[0].message.content == "One."
        assert azure.responses.create(model="m", input="Hi").output_text == "Two."
    assert model.paths[-2:] == ["/openai/deployments/m/chat/completions", "/openai/responses"]


def test_only_the_listed_models_are_served():
    with ScriptedModel("Hello.", models=["small", "large"]) as model, model.client() as client:
        assert [each.id for each in client.models.list()] == ["small", "large"]
        with pytest.raises(openai.NotFoundError) as caught:
            client.responses.create(model="medium", input="Hi")
        assert caught.value.code == "model_not_found"
        assert client.responses.create(model="large", input="Hi").output_text == "Hello."


def test_an_empty_answer_can_repeat():
    with ScriptedModel(then="") as model, model.client() as client:
        assert client.chat.completions.create(model="m", messages=[USER]).choices[0].message.content == ""
