"""What a host receives: the protocol's 37 types of event, of which we send a part.

Every event keeps the members that it has beyond those named here.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Id = Annotated[str, Field(min_length=1, max_length=160)]
Object = dict[str, Any]


class AgentEvent(BaseModel):
    """Any event. One of a type that this release does not know is of this very class."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    type: str
    seq: int | None = Field(default=None, ge=1)
    session_id: Id | None = None
    trace_id: Id | None = None
    """The id of the run."""

    def to_json(self) -> Object:
        """As on the protocol, where a member that has no value is left out."""
        own = type(self).model_fields
        return {name: value for name, value in self if value is not None or name not in own}


class System(AgentEvent):
    type: Literal["system"] = "system"
    subtype: str
    model: str | None = None
    permission_mode: str | None = None
    tools: list[str] | None = None
    resumed_messages: int | None = None
    resumed_runs: int | None = None
    """How many had not ended. Each is told again from its start, and has a result."""


class StreamEvent(AgentEvent):
    type: Literal["stream_event"] = "stream_event"
    event: Object

    @property
    def text(self) -> str:
        return str(self.event.get("delta", {}).get("text", ""))

    @property
    def thinking(self) -> str:
        return str(self.event.get("delta", {}).get("thinking", ""))


class ToolUse(AgentEvent):
    type: Literal["tool_use"] = "tool_use"
    tool: str
    id: Id | None = None
    args: Object = {}


class ToolResult(AgentEvent):
    type: Literal["tool_result"] = "tool_result"
    tool: str
    id: Id | None = None
    is_error: bool = False
    result: Any = None
    error: str | None = None


class Result(AgentEvent):
    type: Literal["result"] = "result"
    subtype: str
    is_error: bool
    result: str | None = None
    error: str | None = None
    code: str | None = None
    """Of the error, from the catalogue."""
    interrupted: bool | None = None
    usage: Object | None = None


class ApprovalRequest(AgentEvent):
    type: Literal["approval_request"] = "approval_request"
    id: Id
    tool: str | None = None
    tool_use_id: str | None = None
    args: Any = None
    risk: str | None = None
    reason: str | None = None
    binding: str | None = None


class ApprovalResolved(AgentEvent):
    type: Literal["approval_resolved"] = "approval_resolved"
    id: Id
    approved: bool
    via: str


class QuestionRequest(AgentEvent):
    type: Literal["question_request"] = "question_request"
    id: Id
    question: str = Field(min_length=1, max_length=8_192)
    options: list[Any] | None = None
    binding: Object | None = None
    metadata: Object | None = None

    @property
    def is_elicitation(self) -> bool:
        return (self.metadata or {}).get("kind") == "mcp_elicitation"


class QuestionResolved(AgentEvent):
    type: Literal["question_resolved"] = "question_resolved"
    id: Id


class QuestionResponseRejected(AgentEvent):
    type: Literal["question_response_rejected"] = "question_response_rejected"
    id: Id
    reason: str


class ElicitationDeferred(AgentEvent):
    type: Literal["elicitation_deferred"] = "elicitation_deferred"
    mode: Literal["form", "url"]
    message: str
    reason: str
    wire_action: Literal["decline"]


class ElicitationComplete(AgentEvent):
    type: Literal["elicitation_complete"] = "elicitation_complete"
    elicitation_id: str


class CheckpointTaken(AgentEvent):
    type: Literal["checkpoint"] = "checkpoint"
    id: Id
    tool: str | None = None


class SubagentEvent(AgentEvent):
    type: Literal["subagent_started", "subagent_progress", "subagent_completed"]
    schema_version: Literal[1]
    subagent_id: Id
    parent_id: Id | None
    role: str | None = None
    event_type: str | None = None
    status: str | None = None


class TokenUsage(AgentEvent):
    type: Literal["token_usage"] = "token_usage"
    usage: Object


class StructuredResult(AgentEvent):
    type: Literal["structured_result"] = "structured_result"
    schema_digest: str
    valid: bool
    value: Any


class SlashCommandResult(AgentEvent):
    type: Literal["slash_command_result"] = "slash_command_result"
    request_id: Id
    command: str
    ok: bool


class Note(AgentEvent):
    """The types that require no member."""

    type: Literal[
        "compaction",
        "compaction_usage_unknown",
        "cost_budget_exhausted",
        "feedback_ack",
        "iteration_budget_exhausted",
        "iteration_warning",
        "plan_update",
        "raw",
        "resume_ack",
        "session_error",
        "stream_retry",
        "user",
    ]
