"""One call: who made it, what they may do, and how to reach them."""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct, field

from cellhost.errors import CallError, Result
from cellhost.records.results import Progress

if TYPE_CHECKING:
    from cellhost.agent import AgentLoop
    from cellhost.host import Host

Answer = bool | Literal["always"]

_log = logging.getLogger("cellhost")


class Approval(Struct, frozen=True, kw_only=True):
    """A question that only a person may answer."""

    kind: Literal[
        "command", "grant", "whitelist", "install", "read", "write", "address", "recipient", "home", "backend"
    ]
    question: str
    remedy: str = ""
    """What the user can run or set, for when nobody can be asked."""
    can_remember: bool = False
    """Whether "always" is on offer, beside once and no."""
    tool: str = ""
    session_id: str | None = None


Approver = Callable[[Approval], Answer | None]


class Cancellation:
    """Stops calls from another thread, or from a signal's handler. One may be shared by any number of calls."""

    # It has no lock for a signal or a fork to find held: each step on the list is atomic.

    def __init__(self) -> None:
        self.cancelled = False
        self._callbacks: list[Callable[[], object]] = []

    def cancel(self) -> None:
        self.cancelled = True
        while True:
            try:
                callback = self._callbacks.pop(0)
            except IndexError:
                return
            try:
                callback()
            except Exception:
                _log.exception("A cancellation's callback failed")

    def raise_if_cancelled(self) -> None:
        """End a command as cancelled, if it has been. A long one in the host calls this between its steps."""
        if self.cancelled:
            raise cancelled()

    def wait(self, seconds: float | None = None) -> bool:
        """Sleep, but no longer than until cancellation. Says whether that has happened."""
        woken = threading.Event()
        self.add_callback(woken.set)
        try:
            return woken.wait(seconds)
        finally:
            self.remove_callback(woken.set)

    def add_callback(self, callback: Callable[[], object]) -> None:
        """Call `callback` on cancellation, or now if that has happened."""
        self._callbacks.append(callback)
        if self.cancelled:
            self.cancel()

    def remove_callback(self, callback: Callable[[], object]) -> None:
        try:  # noqa: SIM105 (`suppress` would slow every call)
            self._callbacks.remove(callback)
        except ValueError:
            pass


def cancelled(began: bool = True) -> CallError:
    message = "The call was cancelled." if began else "The call was cancelled before it began, so it didn't run."
    return CallError("denied", message, cancelled=True)


class Call(Struct, kw_only=True, eq=False):
    """A call in progress, as hooks, sandboxes and cells in the host see it."""

    host: "Host"
    tool: str
    command: str = ""
    arguments: dict[str, Any] = {}
    """Coerced and checked, without `command`."""
    session_id: str | None = None
    platform_context: dict[str, Any] | None = None
    allowed_tools: frozenset[str] | None = None
    """The tools that the caller may use. None is all of them."""
    on_progress: Callable[[Progress], object] | None = None
    on_start: Callable[[], object] | None = None
    """Told that the command has any approval that it needs, and is about to join its cell's queue."""
    approve: Approver | None = None
    """The caller's own way to ask a person, tried before the host's."""
    cancellation: Cancellation = field(default_factory=Cancellation)
    parent: "AgentLoop | None" = None
    """The loop that made the call, if one did."""
    created: float = field(default_factory=monotonic)
    """When the call was made, by `time.monotonic`."""

    def report(self, progress: Progress) -> None:
        """Pass progress to the caller, whose faulty listener mustn't fail the command."""
        try:
            if self.on_progress:
                self.on_progress(progress)
        except Exception:
            _log.exception("on_progress failed")

    def require_approval(self, approval: Approval) -> Answer:
        """Ask a person, and fail the call as `denied` unless they agree."""
        answer = None if self.cancellation.cancelled else self.host.ask(approval, self)
        if self.cancellation.cancelled:
            message = f"The call was cancelled before this was approved, so it didn't run: {approval.question}"
            raise CallError("denied", message, cancelled=True)
        if answer:
            return answer
        verdict = "Nobody could be asked to approve this" if answer is None else "The user said no to this"
        raise CallError("denied", f"{verdict}: {approval.question} {approval.remedy}".rstrip())

    def narrow(self, tools: Iterable[str] | None) -> frozenset[str] | None:
        """Those of `tools` that the caller may use too."""
        if tools is None:
            return self.allowed_tools
        return frozenset(tools) if self.allowed_tools is None else self.allowed_tools.intersection(tools)

    def call(self, tool: str, arguments: Mapping[str, Any] | str | None = None) -> Result:
        """Call another tool for the same caller, with the same rights."""
        return self.host.call(
            tool,
            arguments,
            session_id=self.session_id,
            platform_context=self.platform_context,
            allowed_tools=self.allowed_tools,
            approve=self.approve,
            cancellation=self.cancellation,
            parent=self.parent,
        )

    def agent(self, *, tools: Iterable[str] | None = None, **options: Any) -> "AgentLoop":
        """An agent loop that never has more tools than the caller, and takes its other defaults from it too."""
        from cellhost.agent import AgentLoop

        return AgentLoop(self.host, tools=tools, caller=self, **options)
