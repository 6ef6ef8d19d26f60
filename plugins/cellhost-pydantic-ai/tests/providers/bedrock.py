"""The Converse API. botocore itself checks each request's shape before it sends it."""

import base64
import json
import re
import struct
import uuid
import zlib

from providers.base import Provider, paced, pieces

_ERRORS = {
    400: "ValidationException",
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
}


class Bedrock(Provider):
    name = "bedrock:global.anthropic.claude-sonnet-5-6"
    overflow = "The model returned the following errors: Input is too long for requested model."
    length, filtered = "max_tokens", "content_filtered"
    stream_type = "application/vnd.amazon.eventstream"

    def from_path(self, path):
        model, method = re.fullmatch(r"/model/(.+)/(converse|converse-stream)", path).groups()
        return {"model": model, "stream": method != "converse"}

    @property
    def results(self):
        results = [block["toolResult"] for block in _blocks(self.requests[-1]) if "toolResult" in block]
        return [json.loads(result["content"][0]["text"]) for result in results]

    @property
    def media(self):
        files = [block.get("image") or block.get("document") for block in _blocks(self.requests[-1])]
        return [base64.b64decode(file["source"]["bytes"]) for file in files if file]

    @property
    def tool_names(self):
        return [tool["toolSpec"]["name"] for tool in self.requests[-1]["toolConfig"]["tools"] if "toolSpec" in tool]

    @property
    def signed_replies(self):
        return sum("reasoningContent" in block for block in _blocks(self.requests[-1]))

    def problems(self, request):
        roles = [message["role"] for message in request["messages"]]
        if roles != ["user", "assistant"] * (len(roles) // 2) + ["user"]:
            yield "A conversation must alternate between user and assistant roles."
        asked = []
        for message in request["messages"]:
            if [block["toolResult"]["toolUseId"] for block in message["content"] if "toolResult" in block] != asked:
                yield "Expected toolResult blocks for the ids of the previous turn."
            asked = [block["toolUse"]["toolUseId"] for block in message["content"] if "toolUse" in block]
        names = [block["document"]["name"] for block in _blocks(request) if "document" in block]
        if len(set(names)) < len(names):
            yield "Messages can't contain duplicate document names."
        for block in _blocks(request):
            match block:
                case {"text": text} if not text.strip():
                    yield "The text field in the ContentBlock object is blank."
                case {"toolUse": _} if "toolConfig" not in request:
                    yield "The toolConfig field must be defined when using toolUse and toolResult content blocks."
                case {"reasoningContent": {"reasoningText": thought}}:
                    if thought.get("signature") != self.signature(request["model"], thought["text"]):
                        yield "Invalid `signature` in `thinking` block."

    def error(self, fail):
        return {"message": fail.message}, {"x-amzn-ErrorType": _ERRORS[fail.status]}

    def whole(self, say, model):
        thought = {"reasoningText": {"text": say.thinking, "signature": self.signature(model, say.thinking)}}
        content = [{"reasoningContent": thought}] * bool(say.thinking) + [{"text": say.text}] * bool(say.text)
        for name, arguments in say.calls:
            content.append({"toolUse": {"toolUseId": f"tooluse_{uuid.uuid4().hex}", "name": name, "input": arguments}})
        usage = {"inputTokens": 30, "cacheReadInputTokens": 60, "cacheWriteInputTokens": 10, "outputTokens": 20}
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": say.stop or ("tool_use" if say.calls else "end_turn"),
            "usage": usage | {"totalTokens": 120},
            "metrics": {"latencyMs": 1},
        }

    def events(self, say, model):
        whole = self.whole(say, model)
        yield {"messageStart": {"role": "assistant"}}
        for index, block in enumerate(whole["output"]["message"]["content"]):
            place = {"contentBlockIndex": index}
            if call := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
                yield {"contentBlockStart": place | {"start": start}}
            yield from ({"contentBlockDelta": place | {"delta": delta}} for delta in _deltas(block, say))
            yield {"contentBlockStop": place}
        if not say.cut:
            yield {"messageStop": {"stopReason": whole["stopReason"]}}
            yield {"metadata": {"usage": whole["usage"], "metrics": whole["metrics"]}}

    def frame(self, event):
        if "message" in event:
            headers, body = {":message-type": "exception", ":exception-type": "validationException"}, event
        else:
            [(name, body)] = event.items()
            headers = {":message-type": "event", ":event-type": name}
        head = b"".join(
            bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for key, value in headers.items()
        )
        payload = json.dumps(body).encode()
        return _with_checksum(_with_checksum(struct.pack(">II", len(head + payload) + 16, len(head))) + head + payload)


def _with_checksum(data):
    return data + struct.pack(">I", zlib.crc32(data))


def _deltas(block, say):
    match block:
        case {"text": text}:
            return paced(({"text": piece} for piece in pieces(text)), say)
        case {"toolUse": call}:
            return [{"toolUse": {"input": piece}} for piece in pieces(json.dumps(call["input"]))]
    thought = block["reasoningContent"]["reasoningText"]
    deltas = [*({"text": piece} for piece in pieces(thought["text"])), {"signature": thought["signature"]}]
    return [{"reasoningContent": delta} for delta in deltas]


def _blocks(request):
    for message in request["messages"]:
        for block in message["content"]:
            yield from (block, *block.get("toolResult", {}).get("content", ()))
