"""`current_call()` in a worker."""

from collections.abc import Callable
from typing import Any, NoReturn

from msgspec import Struct

from cellhost.errors import CellhostError, Result
from cellhost.records.approvals import Answer, Approval
from cellhost.records.requests import ApprovalRequest, HostRequest


class ConfinedCall(Struct, eq=False):
    """The members of a `Call` that confined code has. Any thread may use them until the command returns."""

    session_id: str | None
    platform_context: dict[str, Any] | None
    _ask_host: Callable[[HostRequest], Result]

    def require_approval(self, approval: Approval) -> Answer:
        """Ask a person, and fail the call as `denied` unless they agree. Only the question is passed on."""
        self._ask_host(ApprovalRequest(str(approval.question)))
        return True

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise CellhostError(
            f"current_call() has no `{name}` here. Unless the cell is whitelisted, "
            "it has only session_id, platform_context and require_approval."
        )
