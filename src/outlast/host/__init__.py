"""Controlling an agent from an editor or app. This loads neither the engine nor the server."""

from outlast.core.checkpoints import Checkpoint, Restoration
from outlast.core.host_protocol.commands import ApprovalDecision
from outlast.core.host_protocol.events import (
    AgentEvent,
    ApprovalRequest,
    QuestionRequest,
    Result,
    StreamEvent,
    System,
    ToolResult,
    ToolUse,
)
from outlast.core.host_protocol.inventory import (
    event_schema,
    is_agent_event,
    is_known_agent_event,
    parse_event,
    validate_event,
)
from outlast.core.host_protocol.lines import LineDecoder
from outlast.host.app_server import AppServerClient, AppServerError
from outlast.host.attaching import attach
from outlast.host.listings import (
    SessionSummary,
    list_checkpoints,
    list_sessions,
    restore_checkpoint,
)
from outlast.host.session import AgentSession

__all__ = [
    "AgentEvent",
    "AgentSession",
    "AppServerClient",
    "AppServerError",
    "ApprovalDecision",
    "ApprovalRequest",
    "Checkpoint",
    "LineDecoder",
    "QuestionRequest",
    "Restoration",
    "Result",
    "SessionSummary",
    "StreamEvent",
    "System",
    "ToolResult",
    "ToolUse",
    "attach",
    "event_schema",
    "is_agent_event",
    "is_known_agent_event",
    "list_checkpoints",
    "list_sessions",
    "parse_event",
    "restore_checkpoint",
    "validate_event",
]
