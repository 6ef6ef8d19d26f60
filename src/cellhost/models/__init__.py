"""The models that an agent loop talks to. A `cellhost_open_model` plugin is written against these names."""

from cellhost.models.base import Ending, MediaLimits, Model, ModelError, ModelRequest, ModelResponse
from cellhost.models.messages import Message, Part, ToolCall
from cellhost.models.waiting import Waiter
from cellhost.records.media import Media
from cellhost.records.models import Usage
from cellhost.records.settings import ModelSettings
from cellhost.records.variables import Variables

__all__ = [
    "Ending",
    "Media",
    "MediaLimits",
    "Message",
    "Model",
    "ModelError",
    "ModelRequest",
    "ModelResponse",
    "ModelSettings",
    "Part",
    "ToolCall",
    "Usage",
    "Variables",
    "Waiter",
]
