"""The calls in a reply, in a form that every provider takes back."""

import secrets
from collections.abc import Container
from typing import Any, NamedTuple

from cellhost.calls.arguments import read_arguments
from cellhost.errors import CallError, Result, shorten
from cellhost.models.base import ModelResponse
from cellhost.models.messages import ToolCall
from cellhost.records.policies import Limits
from cellhost.records.values import to_json
from cellhost.schema.tool import tool_name

_CUT_OFF = "The reply reached its length limit inside this call, so nothing ran. Send less in each call."


class RequestedCall(NamedTuple):
    id: str
    tool: str
    arguments: dict[str, Any]
    refusal: Result | None
    """The result, if the call mustn't run."""
    entry: ToolCall
    """The call as history holds it."""


def read_calls(response: ModelResponse, taken_ids: Container[str], limits: Limits) -> list[RequestedCall]:
    cut_off = response.calls[-1] if response.calls and response.ending == "length" else None
    calls: dict[str, RequestedCall] = {}
    for call in response.calls:
        call_id = call.id
        while not (call_id.isascii() and call_id.strip()) or call_id in taken_ids or call_id in calls:
            call_id = secrets.token_hex(5)[:9]  # Mistral takes nine letters and digits, and nothing else.
        calls[call_id] = _read(call, call_id, call is cut_off, limits)
    return list(calls.values())


def _read(call: ToolCall, call_id: str, may_be_cut_off: bool, limits: Limits) -> RequestedCall:
    name, given = (text.encode(errors="replace").decode() for text in (call.name, call.arguments))
    arguments, refusal = {}, None
    try:
        if may_be_cut_off and not given.strip():
            raise CallError("invalid_arguments", _CUT_OFF)
        arguments = read_arguments(given, limits)
    except CallError as error:
        message = _CUT_OFF if may_be_cut_off else f"{error} Nothing ran. You sent: {shorten(given, 200)}"
        refusal = CallError(error.error_type, message).result
    text = given if not refusal and given.startswith("{") else to_json(arguments).decode()
    return RequestedCall(call_id, name, arguments, refusal, ToolCall(call_id, tool_name(name), text))
