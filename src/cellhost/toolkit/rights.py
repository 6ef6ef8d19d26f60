"""Whose work a caller may see and control, when that work outlasts the call that began it."""

from typing import NamedTuple, Self

import msgspec

from cellhost.records.calls import Call

_WHO_AND_WHERE = ("platform", "user_id", "group_id", "guild_id", "channel_id", "target_id")


class Rights(NamedTuple):
    identity: str
    """The user and the chat that the platform context names, or failing that whatever tells callers apart."""
    tools: frozenset[str] | None
    """None is all of them."""

    @classmethod
    def of(cls, call: Call) -> Self:
        context = {key: str(value) for key, value in (call.platform_context or {}).items() if value not in (None, "")}
        context.pop("msg_id", None)
        if "user_id" in context:
            context = {key: context[key] for key in _WHO_AND_WHERE if key in context}
        elif call.allowed_tools is not None and call.session_id is not None:
            context["session_id"] = call.session_id
        return cls(msgspec.json.encode(context, order="sorted").decode() if context else "", call.allowed_tools)

    @property
    def unlimited(self) -> bool:
        """True of the home's own user, who speaks for nobody else and may use every tool."""
        return not self.identity and self.tools is None

    def covers(self, other: "Rights") -> bool:
        """Whether acting with `other` would give this caller nothing that it lacks."""
        has_tools = self.tools is None or (other.tools is not None and other.tools <= self.tools)
        return self.unlimited or (has_tools and self.identity == other.identity)
