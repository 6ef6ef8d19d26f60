import base64
import json
import re
import uuid

from anthropic.types.beta import BetaMessage
from anthropic.types.beta.message_create_params import MessageCreateParamsBase

from cellhost.testing.scripted.param_types import type_problems
from providers.base import Provider, paced, pieces

_ERRORS = {400: "invalid_request_error", 401: "authentication_error", 403: "permission_error", 404: "not_found_error"}


class Anthropic(Provider):
    name = "anthropic:claude-sonnet-5-6"
    overflow = "prompt is too long: 210000 tokens > 200000 maximum"
    length, filtered = "max_tokens", "refusal"

    def from_path(self, path):
        assert path == "/v1/messages"
        return {}

    @property
    def results(self):
        contents = [block["content"] for block in _blocks(self.requests[-1]) if block["type"] == "tool_result"]
        return [json.loads(content if isinstance(content, str) else content[0]["text"]) for content in contents]

    @property
    def media(self):
        sources = [block["source"] for block in _blocks(self.requests[-1]) if "source" in block]
        return [base64.b64decode(source["data"]) for source in sources]

    @property
    def tool_names(self):
        return [tool["name"] for tool in self.requests[-1]["tools"]]

    @property
    def signed_replies(self):
        return sum(block["type"] == "thinking" for block in _blocks(self.requests[-1]))

    def problems(self, request):
        if found := type_problems({key: request[key] for key in request if key != "stream"}, MessageCreateParamsBase):
            yield from found
            return
        if json.dumps(request).count('"cache_control"') > 4:
            yield "A maximum of 4 blocks with cache_control may be provided."
        if "tool_choice" in request and not request.get("tools"):
            yield "tool_choice may only be specified while providing tools."
        if request["messages"][-1]["role"] == "assistant":
            yield "The conversation must end with a user message."
        asked = []
        for message in request["messages"]:
            blocks = _content(message)
            if not blocks:
                yield "All messages must have non-empty content."
            if sorted(asked) != sorted(block.get("tool_use_id", "") for block in blocks[: len(asked)]):
                yield "tool_use ids were found without tool_result blocks immediately after."
            if any(block["type"] == "tool_result" for block in blocks[len(asked) :]):
                yield "Each tool_result block must have a corresponding tool_use block in the previous message."
            asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for block in _blocks(request):
            yield from self._block_problems(block, request["model"])

    def _block_problems(self, block, model):
        match block:
            case {"type": "text", "text": text} if not text.strip():
                yield "Text content blocks must contain non-whitespace text."
            case {"type": "thinking"} if block["signature"] != self.signature(model, block["thinking"]):
                yield "Invalid `signature` in `thinking` block."
            case {"type": "tool_use", "id": call_id} if not re.fullmatch(r"[a-zA-Z0-9_-]+", call_id):
                yield "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'."
            case {"type": "image", "source": {"data": data}} if len(data) > 5 * 2**20:
                yield "image exceeds 5 MB maximum."

    def error(self, fail):
        error = {"type": _ERRORS.get(fail.status, "api_error"), "message": fail.message}
        return {"type": "error", "error": error}, {"x-should-retry": "false"}

    def whole(self, say, model):
        thought = {"type": "thinking", "thinking": say.thinking, "signature": self.signature(model, say.thinking)}
        content = [thought] * bool(say.thinking) + [{"type": "text", "text": say.text}] * bool(say.text)
        for name, arguments in say.calls:
            content.append({"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name, "input": arguments})
        usage = {"input_tokens": 30, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 10}
        message = {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": f"{model}-20261201",
            "content": content,
            "stop_reason": say.stop or ("tool_use" if say.calls else "end_turn"),
            "usage": usage | {"output_tokens": 20, "output_tokens_details": {"thinking_tokens": 7}},
        }
        BetaMessage.model_validate(message)
        return message

    def events(self, say, model):
        message = self.whole(say, model)
        usage = message["usage"] | {"output_tokens": 1, "output_tokens_details": None}
        yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None, "usage": usage}}
        for index, block in enumerate(message["content"]):
            empty, deltas = _deltas(block, say)
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        if not say.cut:
            yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]}
            yield {"type": "message_stop"}


def _deltas(block, say):
    if block["type"] == "text":
        return {"text": ""}, paced(({"type": "text_delta", "text": piece} for piece in pieces(block["text"])), say)
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(block["thinking"])]
        return {"thinking": "", "signature": ""}, [
            *deltas,
            {"type": "signature_delta", "signature": block["signature"]},
        ]
    text = json.dumps(block["input"])
    text = text[:-3] if say.stop == "max_tokens" else text
    return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(text)]


def _content(holder):
    content = holder.get("content", [])
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _blocks(request):
    for message in request["messages"]:
        for block in _content(message):
            yield from (block, *_content(block))
