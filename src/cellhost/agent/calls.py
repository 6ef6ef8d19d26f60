"""The calls in a reply, mended into a form that every provider takes back."""

import secrets
from collections.abc import Container
from typing import Any, NamedTuple

from cellhost.agent.replies import Json, Reply
from cellhost.calls.arguments import read_arguments
from cellhost.errors import CallError, Result, shorten
from cellhost.records.policies import Limits
from cellhost.records.values import to_json
from cellhost.schema.tool import tool_name

_CUT_OFF = "The reply reached its length limit inside this call, so nothing ran. Send less in each call."


class Wanted(NamedTuple):
    """A call that the model asked for."""

    id: str
    tool: str
    arguments: dict[str, Any]
    refusal: Result | None
    """The result, if the arguments can't be read."""
    entry: Json
    """The call as history holds it."""


def read_calls(reply: Reply, taken_ids: Container[str], limits: Limits) -> list[Wanted]:
    cut_off = reply.calls[-1] if reply.calls and reply.finish_reason == "length" else None
    calls: dict[str, Wanted] = {}
    for call in reply.calls:
        call_id: Any = call.get("id")
        while not _is_usable(call_id) or call_id in taken_ids or call_id in calls:
            call_id = secrets.token_hex(5)[:9]  # Mistral takes nine letters and digits, and nothing else.
        calls[call_id] = _read(call, call_id, call is cut_off, limits)
    return list(calls.values())


def assistant_message(reply: Reply, calls: list[Wanted]) -> bytes:
    """The reply with every field that the provider put in it."""
    message = {"role": "assistant", "content": None} | reply.message | {"role": "assistant"}
    if calls:
        message["tool_calls"] = [call.entry for call in calls]
    elif message["content"] is None:
        message["content"] = ""
    return to_json(message)


def _is_usable(call_id: object) -> bool:
    return isinstance(call_id, str) and call_id.isascii() and bool(call_id.strip())


def _read(call: Json, call_id: str, may_be_cut_off: bool, limits: Limits) -> Wanted:
    function = call["function"]
    name, given = str(function.get("name") or "").encode(errors="replace").decode(), function.get("arguments")
    arguments, refusal = {}, None
    try:
        if may_be_cut_off and not str(given or "").strip():
            raise CallError("invalid_arguments", _CUT_OFF)
        arguments = read_arguments(given, limits)
    except CallError as error:
        message = _CUT_OFF if may_be_cut_off else f"{error} Nothing ran. You sent: {shorten(str(given), 200)}"
        refusal = CallError(error.error_type, message.encode(errors="replace").decode()).result
    is_object_text = not refusal and isinstance(given, str) and given.startswith("{")
    function = function | {
        "name": tool_name(name),
        "arguments": given if is_object_text else to_json(arguments).decode(),
    }
    return Wanted(call_id, name, arguments, refusal, call | {"id": call_id, "type": "function", "function": function})
