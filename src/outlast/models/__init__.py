"""Models: the interface that an agent calls, and its implementations for each provider."""

from outlast.core.files import Attachment
from outlast.core.messages import Cost, Message, Tokens, ToolCall, ToolSpec
from outlast.models.interface import Model, ModelReply, ModelRequest, Stream

__all__ = [
    "Attachment",
    "Cost",
    "Message",
    "Model",
    "ModelReply",
    "ModelRequest",
    "Stream",
    "Tokens",
    "ToolCall",
    "ToolSpec",
]
