"""Questions that only a person may answer."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

Answer = bool | Literal["always"]


class Approval(Struct, frozen=True, kw_only=True):
    """A question that only a person may answer."""

    kind: Literal[
        "command", "grant", "whitelist", "install", "read", "write", "address", "recipient", "home", "backend", "cell"
    ]
    question: str
    remedy: str = ""
    """What the user can run or set, for when nobody can be asked."""
    can_remember: bool = False
    """Whether "always" is on offer, beside once and no."""
    tool: str = ""
    session_id: str | None = None


Approver = Callable[[Approval], Answer | None]
