"""The Responses API, without server-side state: each request carries the conversation and its reasoning."""

from urllib.parse import unquote

from cellhost.errors import CellhostError
from cellhost.models.base import ModelError, ModelRequest, ModelResponse
from cellhost.models.chat_format import part_to_chat
from cellhost.models.messages import Json, Message, Part, ToolCall, without
from cellhost.models.openai_model import OpenAIModel
from cellhost.models.responses_reader import ResponsesReader
from cellhost.models.waiting import Waiter

_REASONING = "reasoning.encrypted_content"
_ASK_FOR_REASONING = b',"include":["%b"]' % _REASONING.encode()
_MOVED_OPTIONS = {
    "max_tokens": ("max_output_tokens",),
    "max_completion_tokens": ("max_output_tokens",),
    "reasoning_effort": ("reasoning", "effort"),
    "response_format": ("text", "format"),
    "verbosity": ("text", "verbosity"),
}
_CHAT_ONLY_OPTIONS = {"frequency_penalty", "logit_bias", "logprobs", "n", "presence_penalty", "seed", "stop"}
_CHAT_ONLY_OPTIONS |= {"audio", "function_call", "functions", "modalities", "prediction", "web_search_options"}
_STATEFUL_OPTIONS = {"background", "conversation", "previous_response_id"}


class ResponsesModel(OpenAIModel):
    messages_field = b"input"
    path = "/responses"
    _asks_for_reasoning = True

    def body_fields(self, given: Json) -> Json:
        """Options that Chat Completions spells differently are taken in either spelling."""
        self._asks_for_reasoning = "include" not in given
        fields = {key: value for key, value in given.items() if value is not None}
        if fields.get("include"):
            fields["include"] = list(dict.fromkeys([*fields["include"], _REASONING]))
        if lacking := sorted(fields.keys() & _CHAT_ONLY_OPTIONS):
            raise CellhostError(
                f"The Responses API has no option `{lacking[0]}`. Take it out, or set `model.api` to `chat`."
            )
        if stateful := sorted(fields.keys() & _STATEFUL_OPTIONS):
            raise CellhostError(f"The loop keeps the conversation itself. Take out the option `{stateful[0]}`.")
        for key, (name, *inner) in _MOVED_OPTIONS.items():
            if key in fields:
                value = _unnested(fields.pop(key))
                fields[name] = fields.get(name, {}) | {inner[0]: value} if inner else value
        fields["tool_choice"] = _unnested(fields.get("tool_choice"))
        fields["stream_options"] = without(fields.get("stream_options", {}), "include_usage") or None
        if self.is_azure and (deployment := self.client.base_url.path.partition("/deployments/")[2].strip("/")):
            fields["model"] = unquote(deployment)
        return {"store": False} | fields

    def send(self, request: ModelRequest, response: ModelResponse, waiter: Waiter) -> None:
        if self._asks_for_reasoning:
            try:
                return self.post(request, response, waiter, _ASK_FOR_REASONING)
            except ModelError as error:
                if "encrypted content is not supported" not in str(error).lower():
                    raise
                self._asks_for_reasoning = False  # This model doesn't reason.
        self.post(request, response, waiter)

    def encode_tool(self, definition: Json) -> Json:
        """Here a tool is strict unless it says otherwise."""
        return {"type": "function", "strict": False, **definition["function"]}

    def encode(self, message: Message) -> list[Json]:
        content = message.content if isinstance(message.content, str) else [*map(_part, message.parts)]
        if message.role == "tool":
            return [{"type": "function_call_output", "call_id": message.call_id, "output": content}]
        if message.role != "assistant":
            return [{"role": message.role, "content": content}]
        if not message.native:
            said = [{"role": "assistant", "content": content}] if content else []
            return [*said, *map(_call, message.calls)]
        calls = map(_call, message.calls)
        return [item | next(calls) if item["type"] == "function_call" else item for item in message.native]

    def reader(self, response: ModelResponse) -> ResponsesReader:
        return ResponsesReader(response)


def _call(call: ToolCall) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _part(part: Part) -> Json:
    match chat := part_to_chat(part):
        case {"type": "text", "text": text}:
            return {"type": "input_text", "text": text}
        case {"type": "image_url", "image_url": {"url": url} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail", "auto")}
        case {"type": "file", "file": dict(file)}:
            return {"type": "input_file", **file}
        case {"type": "input_text" | "input_image" | "input_file"}:
            return chat
    return {"type": "input_text", "text": f"[A part of type {chat.get('type')} can't be shown to you.]"}


def _unnested(value: object) -> object:
    """Chat Completions puts the details of a choice or a format in an object named after its type."""
    if isinstance(value, dict) and isinstance(details := value.get(str(value.get("type"))), dict):
        tools = {"tools": [*map(_unnested, details["tools"])]} if "tools" in details else {}
        return {"type": value["type"], **details, **tools}
    return value
