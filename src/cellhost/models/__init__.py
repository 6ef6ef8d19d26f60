"""The models that an agent loop talks to. A `cellhost_open_model` plugin is written against these names."""

from cellhost.models.base import MediaLimits, Model, ModelError, ModelRequest, ModelResponse
from cellhost.models.messages import Message, Part, ToolCall
from cellhost.models.waiting import Waiter
from cellhost.records.media import Media
from cellhost.records.models import Usage

__all__ = [
    "Media",
    "MediaLimits",
    "Message",
    "Model",
    "ModelError",
    "ModelRequest",
    "ModelResponse",
    "Part",
    "ToolCall",
    "Usage",
    "Waiter",
]
