"""What OpenAI refuses in a Responses request."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from cellhost.testing.scripted import rules
from cellhost.testing.scripted.param_types import type_problems
from cellhost.testing.scripted.script import Json

_MAX_CALL_ID_CHARS = 64
_ID_PREFIXES = {"function_call": "fc", "message": "msg", "reasoning": "rs"}


@dataclass
class Issued:
    """The reasoning that a server has sent, by which it judges what comes back."""

    encrypted: dict[tuple[str, str], str | None] = field(default_factory=dict)
    """The `encrypted_content` for each model and reasoning item's id."""
    reasoning_before: dict[str, str] = field(default_factory=dict)
    """For an item's id, that of the reasoning item that led to it."""

    def add(self, model: str, output: Iterable[Json]) -> None:
        reasoning = None
        for item in output:
            if item.get("type") == "reasoning":
                reasoning = item.get("id", "")
                self.encrypted[model, reasoning] = item.get("encrypted_content")
            elif reasoning and "id" in item:
                self.reasoning_before[item["id"]] = reasoning


def request_problems(request: Json, max_tools: int, issued: Issued) -> list[str]:
    from openai.types.responses.response_create_params import ResponseCreateParamsBase

    fields = {key: value for key, value in request.items() if key != "stream"}
    if isinstance(tools := fields.get("tools"), list):
        fields["tools"] = [{"strict": None} | tool if tool.get("type") == "function" else tool for tool in tools]
    return (
        list(rules.common_problems(request, "input"))
        or type_problems(fields, ResponseCreateParamsBase)
        or [
            *_tool_problems(request, max_tools),
            *_call_problems(items(request)),
            *_id_problems(request),
            *_reasoning_problems(request, issued),
            *_part_problems(items(request)),
        ]
    )


def items(request: Json) -> list[Json]:
    """The input, with the `type` that a message may leave out."""
    given = request["input"]
    if isinstance(given, str):
        given = [{"role": "user", "content": given}]
    return [{"type": "message" if "role" in item else "item_reference"} | item for item in given]


def parts(item: Json) -> list[Json]:
    content = item.get("output" if item["type"] == "function_call_output" else "content")
    return content if isinstance(content, list) else []


def _tool_problems(request: Json, max_tools: int) -> Iterator[str]:
    functions = [tool for tool in request.get("tools", ()) if tool["type"] == "function"]
    definitions = [
        {"type": "function", "function": tool | {"strict": tool.get("strict") is not False}} for tool in functions
    ]
    if definitions:
        yield from rules.tool_problems(definitions, max_tools)
    if not request.get("tools") and request.get("tool_choice", "auto") not in ("auto", "none"):
        yield "This `tool_choice` needs `tools`."


def _call_problems(items: list[Json]) -> Iterator[str]:
    taken: set[str] = set()
    waiting: list[str] = []
    for item in items:
        if item["type"] == "function_call":
            yield from rules.call_problems(item["call_id"], item, taken, _MAX_CALL_ID_CHARS)
            waiting.append(item["call_id"])
        elif item["type"] == "function_call_output":
            if item.get("call_id") in waiting:
                waiting.remove(item["call_id"])
            else:
                yield f"No tool call found for function call output with call_id {item.get('call_id')}."
    yield from (f"No tool output found for function call {call_id}." for call_id in waiting)


def _id_problems(request: Json) -> Iterator[str]:
    if previous := request.get("previous_response_id"):
        yield f"The previous response {previous!r} wasn't stored."
    seen = set()
    for item in items(request):
        if (item_id := item.get("id")) is None:
            continue
        if item_id in seen:
            yield f"Two items have the id {item_id!r}."
        seen.add(item_id)
        if not item_id.startswith(prefix := _ID_PREFIXES.get(item["type"], "")):
            yield f"The id {item_id!r} of a {item['type']} must begin with {prefix!r}."
        if item["type"] == "item_reference":
            yield f"The item {item_id!r} wasn't stored."


def _reasoning_problems(request: Json, issued: Issued) -> Iterator[str]:
    given = items(request)
    sent_back = set()
    for item, following in zip(given, [*given[1:], {}], strict=True):
        item_id = item.get("id", "")
        if item["type"] != "reasoning":
            if (needed := issued.reasoning_before.get(item_id)) and needed not in sent_back:
                yield f"The {item['type']} {item_id!r} came without its required reasoning item {needed!r}."
            continue
        sent_back.add(item_id)
        key, encrypted = (request["model"], item_id), item.get("encrypted_content")
        if not encrypted and request.get("store") is False:
            yield f"The reasoning item {item_id!r} needs its `encrypted_content`, since `store` is false."
        elif key not in issued.encrypted or (encrypted and encrypted != issued.encrypted[key]):
            yield f"The encrypted content for item {item_id} could not be verified: this model didn't issue it."
        if following.get("type") not in ("reasoning", "function_call") and following.get("role") != "assistant":
            yield f"The reasoning item {item_id!r} came without its required following item."


def _part_problems(items: list[Json]) -> Iterator[str]:
    for item in items:
        role = item.get("role", "user")
        for part in parts(item):
            if role == "assistant" and part["type"].startswith("input_"):
                yield f"An assistant's message takes output_text, not {part['type']}."
            elif part["type"] in ("input_image", "input_file") and role != "user":
                yield f"A {role} message can't hold an {part['type']}."
            elif part["type"] == "input_image" and not part.get("file_id"):
                yield from rules.image_problems(part.get("image_url") or "")
            elif part["type"] == "input_file":
                yield from rules.file_problems(part)
