"""Runs and waits, as operators and clients see them."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field, computed_field

from outlast.core import outcomes
from outlast.core.callers import Caller, Partition, partition_of
from outlast.core.codec import Json, Record
from outlast.core.error_codes import ErrorCode
from outlast.core.errors import OutlastError
from outlast.core.failures import text_of, traceback_of
from outlast.core.feedback import Feedback
from outlast.core.messages import Cost
from outlast.core.outcomes import Fallback, RunOutcome, WaitOutcome

RunKind = Literal["workflow", "agent"]
RunStatus = Literal["queued", "running", "waiting", "blocked", "completed", "failed", "cancelled"]
RunOrder = Literal["newest", "slowest", "costliest"]
Priority = Literal["high", "normal", "low"]
QueueClass = Literal["chat"] | Priority
"""A chat message, and all that it starts, goes before any workflow that was started alone."""
DEFAULT_QUEUE = "default"
OnChange = Literal["block", "pin"]
"""What becomes of a run that the deployed code does not fit."""
Concurrency = Literal["concurrent", "serial", "exclusive"]
WaitKind = Literal["approval", "question", "confirmation", "hook", "timer", "child"]
WaitStatus = Literal["pending", "answered", "expired", "cancelled"]

Audience = Literal["operator", "caller"]
Editable = bool | list[str]
Link = Literal["attached", "detached"]
"""How a child run depends on its parent.

An attached child is held while its parent is failed. A detached child continues even if its parent
is cancelled. A child with no link, such as one that a tool starts, is cancelled with its parent,
but is never held.
"""
RESTORE = "restore"
"""The value of `Run.held_by` for runs that are held because their database was restored."""

SYSTEM = (
    "outlast.approval",
    "rag-ingest",
    "outlast.erasure",
    "outlast.notification",
    "outlast.eval",
)
APPROVAL, RAG_INGEST, ERASURE, NOTIFICATION, EVAL = SYSTEM
"""The names of Outlast's built-in workflows."""

ELICITATION = "mcp.elicitation"
"""The topic of a wait in which an MCP server asks for input."""

UNFINISHED: tuple[RunStatus, ...] = ("queued", "running", "waiting", "blocked")
FOR_PEOPLE: tuple[WaitKind, ...] = ("approval", "question", "confirmation")


class RunError(Record):
    """Why a run failed or is blocked."""

    code: ErrorCode
    message: str
    type: str | None = None
    traceback: str | None = None
    step_ids: list[str] = []
    """The steps and waits whose failure ended the run. A retry does these again."""
    partial_text: str | None = None
    """What the model had written, if the code is `model_reply_incomplete`."""
    changed_step: str | None = None
    """The position of the step that no longer fits the code, if that is why the run is blocked."""

    @classmethod
    def of(cls, error: BaseException, step_ids: Iterable[str] = ()) -> "RunError":
        cause = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        return cls(
            code=cause.code if isinstance(cause, OutlastError) else "run_failed",
            message=text_of(cause) or type(cause).__name__,
            type=type(cause).__name__,
            traceback=traceback_of(error),
            step_ids=list(step_ids),
            partial_text=cause.partial_text if isinstance(cause, OutlastError) else None,
        )

    @property
    def for_client(self) -> "RunError":
        """The error for a chat client. The text of an author's own exception is left out."""
        told = self.type or "Error" if self.code == "run_failed" else self.message
        return RunError(code=self.code, message=told)

    @property
    def summary(self) -> str:
        """The error in one line, with the exception's class, which its text often needs."""
        steps = ", ".join(dict.fromkeys(id.rsplit(":", 2)[0] for id in self.step_ids))
        if self.code != "run_failed" or self.type == "OutlastError":
            return self.message
        return f"{self.type}{f' in {steps}' if steps else ''}: {self.message}"


class Progress(Record):
    """What a run last said with `progress`."""

    done: int | float | None = None
    total: int | float | None = None
    note: str | None = None

    @property
    def text(self) -> str:
        amounts = " of ".join(f"{n:,.10g}" for n in (self.done, self.total) if n is not None)
        return " ".join(filter(None, (amounts, self.note)))


class Run(Record):
    """One durable execution of a workflow, or of an agent on one message.

    This is a snapshot. Fetch the run again to see later changes.
    """

    id: str
    kind: RunKind
    name: str
    """The name of the workflow or agent."""
    status: RunStatus
    input: Json
    output: Json = None
    """The result as JSON, once the run has completed."""
    exact_output: Json = Field(default=None, exclude=True, repr=False)
    """Internal: the data from which the output is rebuilt with its original types."""
    error: RunError | None = None
    """Why the run failed or is blocked."""
    session_id: str | None = None
    parent_id: str | None = None
    """The run that started this run, if any."""
    forked_from: str | None = None
    """The id of the run that this run is a fork of, if any."""
    key_id: str | None = None
    """The id of the API key whose request started the run, if any."""
    caller: Caller | None = None
    """The person for whom the run was started, if any."""
    tenant: str | None = None
    """The caller's tenant, or the tenant for which a run with no caller was started."""
    version: str | None = None
    """The version of the code with which the run began."""
    digest: str | None = None
    """A digest of the agent's folder at the time when the run began."""
    release: str | None = None
    """The id of the release that the run last ran on. Development stores no releases."""
    folder: str | None = None
    """The project folder of the host that started the run. Only hosts in that folder execute it."""
    held_by: str | None = None
    """Why the run is held: the id of a failed run, or `restore` after a database restore."""
    generation: Annotated[int, BeforeValidator(lambda stored: stored or 0)] = 0
    """How often the run has called `continue_as_new`. `input` is that of the latest call."""
    priority: QueueClass = "normal"
    held_back: str | None = None
    """The limit, the pause or the debounce that it waits for, in words."""
    progress: Progress | None = None
    feedback: Annotated[list[Feedback], BeforeValidator(lambda stored: stored or [])] = []
    """What people have said of it, one entry for each."""
    cost: Cost | None = None
    """The cost of the run's own model calls, without those of its children."""
    created_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None
    wake_at: datetime | None = None
    """When the run next needs a worker. None while only an answer can wake it."""
    retry_at: datetime | None = None
    """When a step that failed is tried again, if the run waits for that."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def outcome(self) -> RunOutcome:
        """The status, or a more exact word: retrying, outcome unknown, refused or cut off."""
        if self.status == "failed":
            return outcomes.of_error(self.error and self.error.code)
        return "retrying" if self.status == "waiting" and self.retry_at else self.status

    @property
    def partition(self) -> Partition | None:
        """Whose data the run is."""
        return partition_of(self.caller, self.tenant)

    @property
    def finished(self) -> bool:
        """Whether the run has completed, has failed or was cancelled."""
        return self.status not in UNFINISHED

    def result(self) -> Json:
        """Return the output of a completed run. Raises `OutlastError` for any other status."""
        if self.status == "completed":
            return self.output
        label = f"The {self.kind} '{self.name}' (run {self.id})"
        if self.status == "cancelled":
            raise OutlastError("run_cancelled", f"{label} was cancelled.")
        if self.error is None:
            raise OutlastError("run_state_conflict", f"{label} is still {self.status}.")
        if self.status == "blocked":
            raise OutlastError("run_blocked", f"{label} is blocked: {self.error.message}")
        failure = OutlastError("run_failed", f"{label} failed: {self.error.summary}")
        if self.error.code == "model_reply_incomplete":
            failure.code, failure.partial_text = self.error.code, self.error.partial_text
        failure.add_note(self.error.traceback or "")
        raise failure


class ApprovalPolicy(Record):
    """Who may decide an approval, where that is not left to any operator."""

    role: str | None = None
    not_requester: bool = False
    approvals: int = 1
    """How many different people must approve. One rejection is enough."""


class Preview(Record):
    """What an approver is shown of a call beside its arguments, such as the page that it is on."""

    facts: dict[str, str] = {}
    screenshot: str | None = None
    """The key of a PNG in the bucket `fs` of `agent`."""
    agent: str | None = None
    digest: str = ""
    """Of what was shown. The tool does nothing if that has changed."""

    @property
    def lines(self) -> list[str]:
        return [f"{name}: {fact}" for name, fact in self.facts.items()]


class Wait(Record):
    """A durable pause of a run: an approval, question, confirmation, hook, timer or child.

    This is a snapshot. Fetch the wait again to see later changes.
    """

    model_config = ConfigDict(validate_by_name=True)

    id: str
    run_id: str
    kind: WaitKind
    status: WaitStatus
    title: str
    topic: str | None = None
    """A label for grouping waits. For the approval of a tool call, it is the tool's name."""
    token: str | None = None
    """A key for finding the wait, such as a hook's token or the id of a tool call."""
    tenant: str | None = None
    """The tenant of its run. A hook's token is that tenant's own."""
    payload: Json = None
    """The data to show, such as the value to approve or the questions to answer."""
    preview: Preview | None = None
    json_schema: Json = Field(default=None, alias="schema")
    """The JSON Schema of a hook's value, or of an approval's payload."""
    editable: Editable | None = None
    """Whether an approval's payload may be edited, or which of its keys. None allows it all."""
    audience: Audience | None = None
    """Whom a question or a confirmation is for. With `operator`, a chat key does not see it."""
    policy: ApprovalPolicy | None = None
    approved_by: list[str] | None = None
    """If several people must approve, those who have so far."""
    answer: Json = None
    """The answer as JSON, once the wait is answered."""
    exact: Json = Field(default=None, exclude=True, repr=False)
    """Internal: the exact form of a hook's value or of an edited payload."""
    answered_by: str | None = None
    reason: str | None = None
    """The reason that was given when the wait was closed, if any."""
    created_at: datetime
    expires_at: datetime | None = None
    """The deadline, if there is one. For a timer, this is when it fires."""
    fallback: Fallback | None = None
    """What an approval's deadline decides, if nobody has answered by then."""
    closed_at: datetime | None = None

    def is_open(self, now: datetime) -> bool:
        """Whether the wait can still be answered.

        After the deadline, `status` stays `pending` until the run wakes and records the expiry.
        """
        return self.status == "pending" and (self.expires_at is None or now < self.expires_at)

    @property
    def role(self) -> str | None:
        """The role that a person needs to decide this approval, if any."""
        return self.policy.role if self.policy else None

    @property
    def is_gate(self) -> bool:
        """Whether this is the approval of an agent's tool call. `token` is then the call's id."""
        is_named = self.title == f"Approve {self.topic}" and self.token is not None
        return self.kind == "approval" and self.json_schema is not None and is_named

    @computed_field  # type: ignore[prop-decorator]
    @property
    def outcome(self) -> WaitOutcome:
        """The decision, such as `approved by silence` or `declined`, or else the status."""
        return outcomes.of_wait(self.kind, self.status, self.answer, self.fallback)
