"""Answers a worker's requests, with the rights of the call that it serves and no others."""

import logging

import msgspec

from cellhost.errors import CallError, Result
from cellhost.records.approvals import Approval
from cellhost.records.calls import Call
from cellhost.records.requests import ApprovalRequest, HostRequest
from cellhost.system.display import printable_json

_MAX_QUESTION = 2000
_MAX_REFUSALS = 5
"""For one call, so that a cell can't ask again and again until a person gives in."""
_log = logging.getLogger("cellhost")


def answer(request: HostRequest, call: Call, refusals: int) -> Result | CallError:
    """What to tell the cell. It may take as long as a person does."""
    if refusals >= _MAX_REFUSALS:
        return CallError("denied", f"Nobody was asked, since this call has been refused {_MAX_REFUSALS} times.")
    try:
        return _approve(request, call)
    except CallError as error:
        return error
    except Exception:  # Its text is the host's own, so the cell isn't told.
        _log.exception("A request from %s failed", call.tool)
        return CallError("denied", "The host failed to answer this request. Its log has the cause.")


def _approve(request: ApprovalRequest, call: Call) -> Result:
    """The cell's words come last, quoted and on one line, so that they can't pass for the host's."""
    if len(request.question) > _MAX_QUESTION:
        raise CallError("denied", f"A cell's question may have at most {_MAX_QUESTION:,} characters.")
    quoted = printable_json(msgspec.json.encode(request.question).decode())
    question = f"{call.tool} has a question of its own, and a yes gives it no more rights: {quoted}"
    call.require_approval(Approval(kind="cell", question=question))
    return {}
