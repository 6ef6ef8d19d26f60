import base64
import json
import re

from google.genai import types
from pydantic import ValidationError

from providers.base import Provider, paced, pieces

_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "NOT_FOUND"}
_MEDIA_TYPES = {"image/png", "image/jpeg", "image/webp", "image/heic", "image/heif", "application/pdf"}
_UNSIGNED = b"skip_thought_signature_validator"
"""What Google says to send with a call that another model made."""


class Gemini(Provider):
    name = "google:gemini-3.8-flash"
    overflow = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."
    length, filtered = "MAX_TOKENS", "SAFETY"

    def from_path(self, path):
        model, method = re.fullmatch(r"/v1beta/models/(.+):(generateContent|streamGenerateContent)", path).groups()
        return {"model": model, "stream": method != "generateContent"}

    @property
    def results(self):
        answers = [part.function_response for part in self._parts() if part.function_response]
        values = [next(iter(answer.response.values())) for answer in answers]
        return [json.loads(value if isinstance(value, str) else value[0]) for value in values]

    @property
    def media(self):
        return [blob.data for part in self._parts() for blob in _blobs(part)]

    @property
    def tool_names(self):
        return [each["name"] for tool in self.requests[-1]["tools"] for each in tool["functionDeclarations"]]

    @property
    def signed_replies(self):
        return sum(part.thought_signature not in (None, _UNSIGNED) for part in self._parts())

    def _parts(self):
        return [part for content in _contents(self.requests[-1]) for part in content.parts]

    def problems(self, request):
        try:
            contents = _contents(request)
            [types.Tool.model_validate(tool) for tool in request.get("tools", ())]
        except ValidationError as error:
            yield str(error)
            return
        if contents[0].role != "user" or contents[-1].role != "user":
            yield "The contents must begin and end with a user turn."
        asked = []
        for content in contents:
            if not content.parts:
                yield "contents.parts must not be empty."
            if [part.function_response.name for part in content.parts if part.function_response] != asked:
                yield "The number of function response parts must equal that of the function call turn before."
            calls = [part for part in content.parts if part.function_call]
            if calls and not calls[0].thought_signature:
                yield "Function call is missing a thought_signature in functionCall parts."
            asked = [part.function_call.name for part in calls]
            for part in content.parts:
                yield from self._part_problems(part, request["model"])

    def _part_problems(self, part, model):
        if part.thought_signature not in (None, _UNSIGNED, base64.b64decode(self.signature(model, ""))):
            yield "Corrupted thought signature."
        for blob in _blobs(part):
            if blob.mime_type not in _MEDIA_TYPES:
                yield f"Unsupported MIME type: {blob.mime_type}"

    def error(self, fail):
        status = _STATUSES.get(fail.status, "INTERNAL")
        return {"error": {"code": fail.status, "message": fail.message, "status": status}}, {}

    def whole(self, say, model):
        parts = [{"text": say.thinking, "thought": True}] * bool(say.thinking) + [{"text": say.text}] * bool(say.text)
        return self._last(say, model, [*parts, *self._calls(say, model)])

    def events(self, say, model):
        yield from (_chunk(model, [{"text": piece, "thought": True}]) for piece in pieces(say.thinking))
        yield from paced((_chunk(model, [{"text": piece}]) for piece in pieces(say.text)), say)
        if not say.cut:
            yield self._last(say, model, self._calls(say, model))

    def _calls(self, say, model):
        """Only the first call is signed. With none, the signature comes on a part of its own."""
        parts = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in say.calls]
        parts = parts or [{"text": ""}] * bool(say.text)
        return [part | {"thoughtSignature": self.signature(model, "")} for part in parts[:1]] + parts[1:]

    def _last(self, say, model, parts):
        usage = {
            "promptTokenCount": 100,
            "cachedContentTokenCount": 60,
            "candidatesTokenCount": 13,
            "thoughtsTokenCount": 7,
            "totalTokenCount": 120,
        }
        return _chunk(model, parts, finishReason=say.stop or "STOP") | {"usageMetadata": usage}


def _chunk(model, parts, **fields):
    content = {"content": {"role": "model", "parts": parts}} if parts else {}
    return {"responseId": "one", "modelVersion": model, "candidates": [content | fields]}


def _contents(request):
    return [types.Content.model_validate_json(json.dumps(content)) for content in request["contents"]]


def _blobs(part):
    inner = part.function_response.parts if part.function_response else None
    return [each.inline_data for each in [part, *(inner or ())] if each.inline_data]
