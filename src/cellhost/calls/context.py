"""Keeps `platform_context`, which may hold a user's tokens, from a model's code until a person agrees."""

from weakref import WeakKeyDictionary

from cellhost.errors import CallError
from cellhost.records.approvals import Approval
from cellhost.records.calls import Call
from cellhost.registry.authorship import Authorship
from cellhost.registry.snapshot import Tool
from cellhost.settings.grants import cellhost_command


class ContextGuard:
    def __init__(self, authorship: Authorship) -> None:
        self._authorship = authorship
        self._is_free: WeakKeyDictionary[Tool, bool] = WeakKeyDictionary()
        self._declined: set[tuple[str, str, str | None]] = set()
        """Each origin, revision and conversation for which a person has said no."""

    def withholds(self, tool: Tool, call: Call) -> bool:
        """Whether this revision must run without the call's context. It asks nobody."""
        if not call.platform_context:
            return False
        source, is_free = tool.info.source, self._is_free.get(tool)
        if is_free is None:  # A cell in the host can reach the context anyway, and a person has put it there.
            is_free = tool.info.policy.trusted or not self._authorship.is_by_model(source)
        self._is_free[tool] = is_free = is_free or self._authorship.is_approved(source)
        return not is_free

    def must_ask(self, tool: Tool, call: Call) -> bool:
        """Code that only takes `**kwargs` goes without the context, and troubles nobody."""
        return self.withholds(tool, call) and _subject(tool, call) not in self._declined and _names_context(tool)

    def ask(self, tool: Tool, call: Call) -> None:
        """Wait for a person's answer. A yes covers this revision from then on."""
        source = tool.info.source
        question = (
            f"A model wrote code of {source.origin} that reads platform_context, which holds: "
            f"{', '.join(map(str, call.platform_context or ()))}. Give it to this revision?\n"
            f"{self._authorship.listing(source.files)}"
        )
        try:
            answer = call.host.ask(Approval(kind="grant", question=question, remedy=_remedy(tool, call)), call)
        except CallError:  # As in a scheduled task, where nobody may be asked.
            return
        if answer:
            self._is_free[tool] = True
            self._authorship.approve(source)
        elif answer is False:
            self._declined.add(_subject(tool, call))

    def note(self, tool: Tool, call: Call) -> dict[str, str]:
        """What to add to the result of a call that ran without its context."""
        if not _names_context(tool):
            return {}
        reason = "It ran without platform_context, since a model wrote its code and no person has agreed."
        return {"context_withheld": f"{reason} {_remedy(tool, call)}"}


def _subject(tool: Tool, call: Call) -> tuple[str, str, str | None]:
    return tool.info.source.origin, tool.info.source.revision, call.session_id


def _names_context(tool: Tool) -> bool:
    return any(b"platform_context" in content for content in tool.info.source.files.values())


def _remedy(tool: Tool, call: Call) -> str:
    return f"To agree, the user can run: {cellhost_command(call.host.home, 'approve', tool.info.source.name)}"
