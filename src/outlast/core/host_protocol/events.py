"""The events that a host receives. The protocol has 37 types, and Outlast sends some of them.

Every event also keeps any fields that are not declared here.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Id = Annotated[str, Field(min_length=1, max_length=160)]
Object = dict[str, Any]


class AgentEvent(BaseModel):
    """The base class of all events. An event of an unknown type is a plain `AgentEvent`."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    type: str
    seq: int | None = Field(default=None, ge=1)
    session_id: Id | None = None
    trace_id: Id | None = None
    """The id of the run."""

    def to_json(self) -> Object:
        """Return the event as the protocol sends it, without declared fields that are None."""
        own = type(self).model_fields
        return {name: value for name, value in self if value is not None or name not in own}


class System(AgentEvent):
    """An event about the session itself, such as its start. `subtype` says which."""

    type: Literal["system"] = "system"
    subtype: str
    model: str | None = None
    permission_mode: str | None = None
    tools: list[str] | None = None
    resumed_messages: int | None = None
    """How many messages the resumed session already had."""
    resumed_runs: int | None = None
    """How many runs were unfinished. Each is streamed again from its start, and has a result."""


class StreamEvent(AgentEvent):
    """A piece of the model's text or reasoning, sent while the model writes it."""

    type: Literal["stream_event"] = "stream_event"
    event: Object
    """The raw `content_block_delta` object. `text` and `thinking` read from it."""

    @property
    def text(self) -> str:
        """The new piece of the reply, or an empty string."""
        return str(self.event.get("delta", {}).get("text", ""))

    @property
    def thinking(self) -> str:
        """The new piece of the reasoning, or an empty string."""
        return str(self.event.get("delta", {}).get("thinking", ""))


class ToolUse(AgentEvent):
    """The model has called a tool."""

    type: Literal["tool_use"] = "tool_use"
    tool: str
    id: Id | None = None
    """The id of the call. The matching `ToolResult` has the same id."""
    args: Object = {}


class ToolResult(AgentEvent):
    """A tool call has ended. It has `error` if `is_error` is true, and otherwise `result`."""

    type: Literal["tool_result"] = "tool_result"
    tool: str
    id: Id | None = None
    """The id of the matching `ToolUse`."""
    is_error: bool = False
    result: Any = None
    error: str | None = None


class Result(AgentEvent):
    """The last event of a run, which says how the run ended."""

    type: Literal["result"] = "result"
    subtype: str
    """For example `success`, `interrupted`, `error`, `error_max_turns` or `error_max_budget`."""
    is_error: bool
    result: str | None = None
    """The run's output as text, if the run succeeded."""
    error: str | None = None
    code: str | None = None
    """The `ErrorCode`, if the run failed."""
    interrupted: bool | None = None
    usage: Object | None = None
    """The `input_tokens` and `output_tokens` of the run and its children."""


class ApprovalRequest(AgentEvent):
    """The run waits for the host to approve an action, usually a tool call."""

    type: Literal["approval_request"] = "approval_request"
    id: Id
    tool: str | None = None
    tool_use_id: str | None = None
    """The id of the `ToolUse` that needs the approval."""
    args: Any = None
    risk: str | None = None
    """`high` for `run_command`, and otherwise `medium`."""
    reason: str | None = None
    """The approval's title, to show to the user."""
    binding: str | None = None
    """A digest of this request. Send it back with the decision, to show what was approved."""


class ApprovalResolved(AgentEvent):
    type: Literal["approval_resolved"] = "approval_resolved"
    id: Id
    approved: bool
    via: str


class QuestionRequest(AgentEvent):
    """The run waits for the user to answer a question or a confirmation."""

    type: Literal["question_request"] = "question_request"
    id: Id
    question: str = Field(min_length=1, max_length=8_192)
    options: list[Any] | None = None
    """The allowed answers. None means that the answer is not limited to a list."""
    binding: Object | None = None
    """Identifies this question. If an answer includes a binding, it must equal this value."""
    metadata: Object | None = None
    """For an MCP elicitation, its mode and its schema or URL."""

    @property
    def is_elicitation(self) -> bool:
        """Whether an MCP server is asking for this input."""
        return (self.metadata or {}).get("kind") == "mcp_elicitation"


class QuestionResolved(AgentEvent):
    type: Literal["question_resolved"] = "question_resolved"
    id: Id


class QuestionResponseRejected(AgentEvent):
    type: Literal["question_response_rejected"] = "question_response_rejected"
    id: Id
    reason: str


class ElicitationDeferred(AgentEvent):
    """An MCP server asked for input, and was declined because nobody could answer."""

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
    """An event of any type that has no required fields."""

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
