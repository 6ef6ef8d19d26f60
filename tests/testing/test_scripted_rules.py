"""What the scripted model refuses."""

import base64
from contextlib import suppress

import pytest
from openai import BadRequestError

from cellhost.testing.model import Reply, ScriptedModel, tool_call

USER = {"role": "user", "content": "Hello"}
PNG = "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()
PDF = "data:application/pdf;base64," + base64.b64encode(b"%PDF-1.7").decode()
LOOSE = {"type": "object", "properties": {"a": {"type": "string"}}}
TIGHT = LOOSE | {"required": ["a"], "additionalProperties": False}
BAD_IMAGES = {
    "iVBORw0KGgo=": "data URL",
    "data:image/png;base64,no base64!": "data URL",
    "data:image/svg+xml;base64,PHN2Zy8+": "image/svg+xml isn't",
    PNG.replace("png", "jpeg"): "bytes aren't image/jpeg",
}


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(then="Taken.") as model:
        yield model


@pytest.fixture(scope="module")
def client(model):
    with model.client(max_retries=0) as client:
        yield client


@pytest.fixture
def refusals(model, client):
    def refusals(path, **request):
        model.refused.clear()
        request = {"model": "m", "input" if path == "/responses" else "messages": [USER]} | request
        try:
            client.post(path, cast_to=object, body=request)
        except BadRequestError as error:
            return error.body["message"] == " ".join(model.refused) and model.refused
        return []

    return refusals


def chat_tool(name="tool", **fields):
    return {"type": "function", "function": {"name": name, "parameters": LOOSE, **fields}}


def tool(name="tool", **fields):
    return {"type": "function", "name": name, "parameters": LOOSE, **fields}


def asks(*ids, arguments="{}"):
    return {"role": "assistant", "tool_calls": [tool_call("tool", arguments) | {"id": id} for id in ids]}


def answers(id, content=""):
    return {"role": "tool", "tool_call_id": id, "content": content}


def call(call_id, **fields):
    return {"type": "function_call", "call_id": call_id, "name": "tool", "arguments": "{}", **fields}


def output(call_id, output=""):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def says(*parts, role="user"):
    return {"role": role, "content": list(parts)}


def chat_image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def image(url):
    return {"type": "input_image", "image_url": url, "detail": "auto"}


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"messages": []}, "`messages` is missing"),
        ({"messages": [asks("a", "b"), answers("a"), USER, answers("b")]}, "no result"),
        ({"messages": [USER, answers("a")]}, "no open call"),
        ({"messages": [asks("a", "a"), answers("a"), answers("a")]}, "taken"),
        ({"messages": [asks("a" * 41), answers("a" * 41)]}, "over 40"),
        ({"messages": [asks("a", arguments='{"a'), answers("a")]}, "JSON text"),
        ({"messages": [asks("a"), answers("a", [chat_image(PNG)])]}, "messages[1].content[0]"),
        ({"messages": [asks("a"), {"role": "tool", "content": ""}]}, "Missing required parameter"),
        ({"messages": [says({"type": "input_text", "text": "Hi"})]}, "input_text"),
        ({"messages": [says({"type": "file", "file": {"file_data": PDF}})]}, "filename"),
        ({"messages": [says({"type": "file", "file": {"file_data": PNG, "filename": "a"}})]}, "application/pdf"),
        *(({"messages": [says(chat_image(url))]}, problem) for url, problem in BAD_IMAGES.items()),
        ({"tools": []}, "1 to 128"),
        ({"tools": [chat_tool(f"t{number}") for number in range(129)]}, "1 to 128"),
        ({"tools": [chat_tool("a.b")]}, "name"),
        ({"tools": [tool()]}, "tools[0].function"),
        ({"tools": [chat_tool(strict=True, parameters=LOOSE | {"required": ["a"]})]}, "strict mode"),
        ({"tool_choice": "auto"}, "needs `tools`"),
        ({"response_format": "<class 'Answer'>"}, "response_format"),
        ({"temperature": True}, "temperature"),
    ],
)
def test_chat_refuses(refusals, fields, problem):
    [found] = refusals("/chat/completions", **fields)
    assert problem in found


@pytest.mark.parametrize(
    "fields",
    [
        {"top_k": 3, "messages": [USER, {"role": "assistant", "content": "", "channel": "a", "tool_calls": None}]},
        {"messages": [says(chat_image(PNG), {"type": "file", "file": {"file_data": PDF, "filename": "a.pdf"}})]},
        {"model": "gpt-6.2-sol", "tools": [chat_tool()]},
    ],
)
def test_chat_takes(refusals, fields):
    assert refusals("/chat/completions", **fields) == []


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"messages": [USER | {"channel": "a"}]}, "Unknown parameter: 'messages[0].channel'"),
        ({"top_k": 3}, "Unknown parameter: 'top_k'"),
        ({"model": "gpt-6.2-sol", "tools": [chat_tool()]}, "/v1/responses"),
        ({"model": "gpt-6.2-sol", "tools": [chat_tool()], "reasoning_effort": "none"}, "does not support 'none'"),
        ({"model": "gpt-5.6", "tools": [chat_tool()]}, "/v1/responses"),
        ({"model": "gpt-5.4", "tools": [chat_tool()], "reasoning_effort": "low"}, "/v1/responses"),
        ({"model": "gpt-6.2-sol"}, None),
        ({"model": "gpt-5.6", "tools": [chat_tool()], "reasoning_effort": "none"}, None),
        ({"model": "gpt-5.4", "tools": [chat_tool()]}, None),
    ],
)
def test_chat_can_be_as_strict_as_openai_s(fields, problem):
    with ScriptedModel("Taken.", as_openai=True) as model, model.client() as client, suppress(BadRequestError):
        client.post("/chat/completions", cast_to=object, body={"model": "m", "messages": [USER]} | fields)
    assert [problem in found for found in model.refused] == ([True] if problem else [])


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"max_tokens": 5}, "Unknown parameter: 'max_tokens'"),
        ({"stream": True, "stream_options": {"include_usage": True}}, "stream_options.include_usage"),
        ({"include": ["everything"]}, "include[0]"),
        ({"previous_response_id": "resp_1"}, "wasn't stored"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "wasn't stored"),
        ({"input": [USER | {"reasoning_content": "Hm."}]}, "input[0].reasoning_content"),
        ({"input": [answers("a")]}, "'role': 'tool'"),
        ({"input": [says({"type": "text", "text": "Hi"})]}, "input[0].content[0]"),
        ({"input": [says(chat_image(PNG))]}, "image_url"),
        ({"input": [says({"type": "input_text", "text": "Hi"}, role="assistant")]}, "output_text"),
        ({"input": [says(image(PNG), role="system")]}, "can't hold"),
        ({"input": [says({"type": "input_file", "file_data": "JVBERi0=", "filename": "a.pdf"})]}, "data URL"),
        *(({"input": [call("a"), output("a", [image(url)])]}, problem) for url, problem in BAD_IMAGES.items()),
        ({"input": [call("a"), USER]}, "No tool output"),
        ({"input": [USER, output("a")]}, "No tool call"),
        ({"input": [call("a" * 65), output("a" * 65)]}, "over 64"),
        ({"input": [call("a", id="call_1"), output("a")]}, "begin with 'fc'"),
        ({"input": [call("a", id="fc_1"), call("b", id="fc_1"), output("a"), output("b")]}, "Two items"),
        ({"input": [call("a", arguments="{"), output("a")]}, "JSON text"),
        ({"tools": [chat_tool()]}, "Missing required parameter: 'tools[0].name'"),
        ({"tools": [tool()]}, "strict mode"),
        ({"tools": [tool(strict=None)]}, "strict mode"),
        ({"tools": [tool(strict=False)] * 2}, "one name"),
        ({"tool_choice": "required"}, "needs `tools`"),
    ],
)
def test_responses_refuses(refusals, fields, problem):
    assert problem in refusals("/responses", **fields)[0]


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [tool(strict=False), tool("tight", parameters=TIGHT), {"type": "web_search"}]},
        {"input": [USER, {"role": "assistant", "content": "Hi."}, call("a" * 64), output("a" * 64, [image(PNG)])]},
        {"input": [says({"type": "input_file", "file_data": PDF, "filename": "a.pdf"})]},
        {"store": False, "include": ["reasoning.encrypted_content"], "reasoning": {"summary": "auto"}},
    ],
)
def test_responses_takes(refusals, fields):
    assert refusals("/responses", **fields) == []


@pytest.mark.parametrize("stream", [False, True])
def test_reasoning_must_come_back_as_it_was_issued(model, client, refusals, stream):
    model.add(Reply(asks("a"), reasoning="Hm."))
    response = client.responses.create(model="m", input="Hi", store=False, stream=stream)
    thought, asked = (list(response)[-1].response if stream else response).to_dict()["output"]

    def problems(*items, model="m"):
        return " ".join(refusals("/responses", model=model, store=False, input=[USER, *items]))

    assert problems(thought, asked, output("a")) == ""
    assert problems(call("a"), output("a")) == ""
    assert "without its required reasoning item" in problems(asked, output("a"))
    assert "without its required following item" in problems(thought, USER)
    assert "needs its `encrypted_content`" in problems(thought | {"encrypted_content": None}, asked, output("a"))
    assert "could not be verified" in problems(thought | {"encrypted_content": "forged"}, asked, output("a"))
    assert "could not be verified" in problems(thought, asked, output("a"), model="another")
    with ScriptedModel() as other, other.client() as elsewhere, pytest.raises(BadRequestError, match="verified"):
        elsewhere.responses.create(model="m", input=[USER, thought, asked, output("a")])


@pytest.mark.parametrize(("path", "field"), [("/chat/completions", "messages"), ("/responses", "input")])
def test_a_lone_surrogate_is_refused(client, path, field):
    with pytest.raises(BadRequestError, match="surrogate"):
        client.post(path, cast_to=object, content=b'{"model": "m", "%b": "\\udc80"}' % field.encode())
