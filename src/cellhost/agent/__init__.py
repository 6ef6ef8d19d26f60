"""The agent loop: a model, a host's tools, and a conversation."""

from cellhost.agent.conversations import Conversation, Conversations
from cellhost.agent.events import (
    CallFinished,
    CallProgress,
    CallStarted,
    Event,
    HistorySummarized,
    Notice,
    ReasoningDelta,
    RunResult,
    StopReason,
    TextDelta,
    ToolsChanged,
)
from cellhost.agent.loop import AgentLoop
from cellhost.models.base import ModelError
from cellhost.records.models import Usage

__all__ = [
    "AgentLoop",
    "CallFinished",
    "CallProgress",
    "CallStarted",
    "Conversation",
    "Conversations",
    "Event",
    "HistorySummarized",
    "ModelError",
    "Notice",
    "ReasoningDelta",
    "RunResult",
    "StopReason",
    "TextDelta",
    "ToolsChanged",
    "Usage",
]
