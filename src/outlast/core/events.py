"""The one stream of events that every protocol translates."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from outlast.core.codec import Json
from outlast.core.error_codes import ErrorCode
from outlast.core.journal import CallKind
from outlast.core.messages import Completion, Cost, Message, ToolCall
from outlast.core.runs import RunError, RunKind, RunStatus, Wait


class Stamped(BaseModel):
    """The base class of events. `seq` and `at` are filled in when the run writes the event."""

    model_config = ConfigDict(defer_build=True)

    seq: int = 0
    at: datetime | None = None


class RunStarted(Stamped):
    type: Literal["run_started"] = "run_started"
    run_id: str
    kind: RunKind
    name: str


class Text(Stamped):
    """A piece of an assistant message that is still being written."""

    type: Literal["text"] = "text"
    message_id: str
    attempt: int
    delta: str


class Reasoning(Stamped):
    type: Literal["reasoning"] = "reasoning"
    message_id: str
    attempt: int
    delta: str


class TurnRestarted(Stamped):
    """The model call starts again. Discard whatever was streamed for this message."""

    type: Literal["turn_restarted"] = "turn_restarted"
    message_id: str


class MessageAdded(Stamped):
    type: Literal["message"] = "message"
    message: Message


class ToolCalled(Stamped):
    type: Literal["tool_called"] = "tool_called"
    call: ToolCall


class ToolReturned(Stamped):
    type: Literal["tool_returned"] = "tool_returned"
    name: str
    message: Message


class StepStarted(Stamped):
    type: Literal["step_started"] = "step_started"
    kind: CallKind = "step"
    step_id: str
    name: str
    attempt: int


class StepEnded(Stamped):
    type: Literal["step_ended"] = "step_ended"
    step_id: str
    name: str
    attempt: int
    status: Literal["completed", "retrying", "failed", "dropped"]
    error: str | None = None
    error_type: str | None = Field(default=None, exclude_if=lambda given: given is None)
    """The code of one of our errors, or else the name of the exception's class."""
    retry_at: datetime | None = None
    """When the next attempt is due, if the status is `retrying`."""


class WaitOpened(Stamped):
    type: Literal["wait_opened"] = "wait_opened"
    wait: Wait


class WaitClosed(Stamped):
    type: Literal["wait_closed"] = "wait_closed"
    wait: Wait


class ChildStarted(Stamped):
    type: Literal["child_started"] = "child_started"
    run_id: str
    kind: RunKind
    name: str
    """The name of the workflow, agent or subagent."""
    tool_call_id: str | None = None
    """The tool call that the child run carries out, if any."""


class ChildEnded(Stamped):
    type: Literal["child_ended"] = "child_ended"
    run_id: str
    status: RunStatus


class StateChanged(Stamped):
    """A key of the conversation's shared state has a new value."""

    type: Literal["state_changed"] = "state_changed"
    key: str
    value: Json


class Progressed(Stamped):
    type: Literal["progress"] = "progress"
    done: int | float | None = None
    total: int | float | None = None
    note: str | None = None


class CommandOutput(Stamped):
    """Lines that a tool's command has written, while it is still running."""

    type: Literal["command_output"] = "command_output"
    step_id: str
    delta: str


class Checkpointed(Stamped):
    """The project's files were saved, before the run's first change to them."""

    type: Literal["checkpointed"] = "checkpointed"
    id: str
    tool: str


class Usage(Stamped):
    """What one call to a model has used, even if the call then failed."""

    type: Literal["usage"] = "usage"
    model: str
    cost: Cost
    step_id: str | None = None
    provider: str | None = Field(default=None, exclude_if=lambda given: given is None)
    completion: Completion | None = Field(default=None, exclude_if=lambda given: given is None)


class Notice(Stamped):
    """Something that an operator should read: a log line, or why the run is blocked."""

    type: Literal["notice"] = "notice"
    level: Literal["debug", "info", "warning", "error"]
    message: str
    code: ErrorCode | None = None
    step_id: str | None = None


class RunEnded(Stamped):
    type: Literal["run_ended"] = "run_ended"
    status: RunStatus
    output: Json = None
    error: RunError | None = None


Event = (
    RunStarted
    | Text
    | Reasoning
    | TurnRestarted
    | MessageAdded
    | ToolCalled
    | ToolReturned
    | StepStarted
    | StepEnded
    | WaitOpened
    | WaitClosed
    | ChildStarted
    | ChildEnded
    | StateChanged
    | Progressed
    | CommandOutput
    | Checkpointed
    | Usage
    | Notice
    | RunEnded
)

EVENTS: TypeAdapter[list[Event]] = TypeAdapter(
    list[Annotated[Event, Field(discriminator="type")]], config=ConfigDict(defer_build=True)
)
