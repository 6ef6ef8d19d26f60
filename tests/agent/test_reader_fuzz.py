"""Whatever a server sends, a reader gives a reply that can be stored and sent again, or says that it can't."""

import json
from contextlib import suppress

import msgspec
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellhost.agent.calls import read_calls
from cellhost.models import Message, ModelResponse
from cellhost.models.chat import ChatModel
from cellhost.models.failures import BadReplyError
from cellhost.models.responses import ResponsesModel
from cellhost.records.policies import Limits
from cellhost.records.values import to_json

CLIENT = openai.OpenAI(api_key="none", base_url="http://127.0.0.1:1")
MODELS = {"chat": ChatModel("m", "chat", CLIENT, {}, {}), "responses": ResponsesModel("m", "responses", CLIENT, {}, {})}
KEYS = ["type", "id", "index", "text", "content", "name", "arguments", "function", "thinking", "role"]
TEXTS = st.sampled_from(["", "a", "{", "{}", '{"a":1}', "\ud83d", "\ude00", "text", "function_call", "reasoning"])
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=6,
)


def record(**fields):
    """Each field is usually of its right shape, and sometimes missing or anything at all."""
    return st.fixed_dictionaries({}, optional={key: shape | shape | ANYTHING for key, shape in fields.items()})


def some(shape):
    return st.lists(shape, max_size=3)


CALL = record(index=st.integers(0, 1), id=TEXTS, function=record(name=TEXTS, arguments=TEXTS), extra=ANYTHING)
DELTA = record(content=TEXTS, refusal=TEXTS, reasoning=TEXTS, tool_calls=some(CALL), tool_call_id=TEXTS, more=ANYTHING)
CHAT = st.builds(lambda delta: {"choices": [{"delta": delta, "message": delta, "finish_reason": "stop"}]}, DELTA)
ITEM = record(
    type=st.sampled_from(["message", "function_call", "reasoning"]),
    **dict.fromkeys(("call_id", "name", "arguments", "encrypted_content"), TEXTS),
    **dict.fromkeys(("content", "summary"), some(record(text=TEXTS))),
)
EVENT = st.one_of(
    st.builds(lambda delta: {"type": "response.output_text.delta", "delta": delta}, ANYTHING),
    st.builds(lambda item: {"type": "response.output_item.done", "item": item}, ITEM),
    st.builds(lambda items: {"type": "response.completed", "response": {"output": items}, "output": items}, some(ITEM)),
)


@pytest.mark.parametrize("api", MODELS)
@given(data=st.data(), whole=st.booleans())
def test_any_reply_is_read_or_refused(api, data, whole):
    model, response = MODELS[api], ModelResponse(len, len)
    reader, pieces = model.reader(response), data.draw(st.lists(CHAT if api == "chat" else EVENT, min_size=1))
    with suppress(BadReplyError):
        if whole:
            reader.read_whole(json.dumps(pieces[-1]))
        else:
            for piece in pieces:
                reader.read_event(json.dumps(piece))
            reader.finish()
        calls = tuple(call.entry for call in read_calls(response, (), Limits()))
        message = Message("assistant", response.text, calls, origin=model.origin, native=response.native)
        encoded = json.loads(to_json(model.encode(msgspec.json.decode(to_json(message), type=Message))))
        if api == "chat":
            sent = [entry["id"] for entry in encoded[0].get("tool_calls", ())]
        else:
            sent = [item["call_id"] for item in encoded if item.get("type") == "function_call"]
        assert sent == [call.id for call in calls]
