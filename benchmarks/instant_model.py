"""A model that answers at once on either of OpenAI's wires, through a transport with no socket."""

import json
import re

import httpx2
from measuring import expect
from openai import AsyncOpenAI, OpenAI

_OPTIONS = {"api_key": "none", "base_url": "http://127.0.0.1:1/v1"}
_RIGHT_RESULT = re.compile(rb"""sum(?:\\"|'): ?3\}""")
_FUNCTION = {"name": "add0", "arguments": '{"a": 1, "b": 2}'}


class InstantModel:
    """Calls a tool `turns - 1` times, checks each result, and answers. On Responses it reasons before each reply."""

    def __init__(self, turns: int, streamed: bool = False, api: str = "chat") -> None:
        self.turns, self.streamed, self.api = turns, streamed, api
        self._requests = 0
        self._transport = httpx2.MockTransport(self._reply)

    def client(self) -> OpenAI:
        return OpenAI(http_client=httpx2.Client(transport=self._transport), **_OPTIONS)

    def async_client(self) -> AsyncOpenAI:
        return AsyncOpenAI(http_client=httpx2.AsyncClient(transport=self._transport), **_OPTIONS)

    def _reply(self, request: httpx2.Request) -> httpx2.Response:
        self._requests += 1
        is_chat, last = self.api == "chat", self._requests % self.turns == 0
        expect(request.url.path, "/v1/chat/completions" if is_chat else "/v1/responses")
        if last:
            expect(len(_RIGHT_RESULT.findall(request.content)), self.turns - 1)
            expect(request.content.count(b'"sealed"'), 0 if is_chat else self.turns - 1)
        body = (_completion if is_chat else _response)(self._requests, last)
        if not self.streamed:
            return httpx2.Response(200, json=body)
        events = [json.dumps(_chunk(body)), "[DONE]"] if is_chat else map(json.dumps, _events(body))
        text = "".join(f"data: {event}\n\n" for event in events)
        return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})


def _completion(number: int, last: bool) -> dict:
    call = {"index": 0, "id": f"call_{number}", "type": "function", "function": _FUNCTION}
    message = {"role": "assistant"} | ({"content": "done"} if last else {"tool_calls": [call]})
    choice = {"index": 0, "finish_reason": "stop" if last else "tool_calls", "message": message}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    body = {"id": f"reply_{number}", "object": "chat.completion", "created": 1, "model": "m"}
    return body | {"usage": usage, "choices": [choice]}


def _chunk(completion: dict) -> dict:
    [choice] = completion["choices"]
    choice["delta"] = choice.pop("message")
    return completion | {"object": "chat.completion.chunk"}


def _response(number: int, last: bool) -> dict:
    reasoning = {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": "sealed"}
    if last:
        content = [{"type": "output_text", "text": "done", "annotations": []}]
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content}
    else:
        item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}", **_FUNCTION}
    usage = {
        "input_tokens": 1,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": 1,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 2,
    }
    body = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": "m", "status": "completed"}
    body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return body | {"usage": usage, "output": [reasoning, item | {"status": "completed"}]}


def _events(response: dict) -> list[dict]:
    events = [
        {"type": "response.created", "response": response | {"status": "in_progress", "output": [], "usage": None}}
    ]
    for index, item in enumerate(response["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            empty = {"content": []}
            text = {"type": "response.output_text.delta", "delta": "done", "content_index": 0, "logprobs": []}
            deltas = [place | text]
        elif item["type"] == "function_call":
            empty = {"arguments": ""}
            deltas = [place | {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}]
        else:
            empty, deltas = {"encrypted_content": None}, []
        events += [{"type": "response.output_item.added", "output_index": index, "item": item | empty}, *deltas]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": response})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]
