"""Runs and waits, as operators and clients see them."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, TypeVar

from pydantic import ConfigDict, Field

from outlast.core.codec import Json, Record
from outlast.core.error_codes import ErrorCode
from outlast.core.errors import OutlastError
from outlast.core.failures import text_of, traceback_of
from outlast.core.messages import Cost

T = TypeVar("T")

RunKind = Literal["workflow", "agent"]
RunStatus = Literal["queued", "running", "waiting", "blocked", "completed", "failed", "cancelled"]
Concurrency = Literal["concurrent", "serial", "exclusive"]
WaitKind = Literal["approval", "question", "confirmation", "hook", "timer", "child"]
WaitStatus = Literal["pending", "answered", "expired", "cancelled"]

Audience = Literal["operator", "caller"]
Editable = bool | list[str]
Link = Literal["attached", "detached"]
"""An attached child is held while its parent is failed. A detached one even outlives a cancel.

A child with neither, such as one that a tool starts, is only cancelled with its parent.
"""
RESTORE = "restore"
"""In place of a run's id, for what holds the runs of a restored database."""

APPROVAL, RAG_INGEST = SYSTEM = ("outlast.approval", "rag-ingest")
"""The names of our own workflows."""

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
        """A chat client is told of our own failures, but not of the author's exceptions."""
        told = self.type or "Error" if self.code == "run_failed" else self.message
        return RunError(code=self.code, message=told)

    @property
    def summary(self) -> str:
        """One sentence: an exception's own text often makes no sense without its class."""
        steps = ", ".join(dict.fromkeys(id.rsplit(":", 2)[0] for id in self.step_ids))
        if self.code != "run_failed" or self.type == "OutlastError":
            return self.message
        return f"{self.type}{f' in {steps}' if steps else ''}: {self.message}"


class Run(Record):
    id: str
    kind: RunKind
    name: str
    status: RunStatus
    input: Json
    output: Json = None
    exact_output: Json = Field(default=None, exclude=True, repr=False)
    error: RunError | None = None
    session_id: str | None = None
    parent_id: str | None = None
    forked_from: str | None = None
    key_id: str | None = None
    """The key with which a chat request started it."""
    version: str | None = None
    digest: str | None = None
    """Of an agent's folder. It and the version are those with which the run began."""
    folder: str | None = None
    """The project folder of the host that started it. Only hosts in that folder drive it."""
    held_by: str | None = None
    """The failed run that holds it, or `restore`."""
    cost: Cost | None = None
    """Of its own model calls, without its children's."""
    created_at: datetime
    started_at: datetime | None = None
    ended_at: datetime | None = None
    wake_at: datetime | None = None
    """When the run next needs a worker. None while only an answer can move it."""

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED

    def result(self) -> Json:
        """The output of a completed run. Any other status is raised as an error."""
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


class Wait(Record):
    model_config = ConfigDict(validate_by_name=True)

    id: str
    run_id: str
    kind: WaitKind
    status: WaitStatus
    title: str
    topic: str | None = None
    token: str | None = None
    payload: Json = None
    json_schema: Json = Field(default=None, alias="schema")
    """The JSON Schema of a hook's value, or of an approval's payload."""
    editable: Editable | None = None
    """Whether an approval's payload may be edited, or which of its keys. None allows it all."""
    audience: Audience | None = None
    """Whom a question or a confirmation is for. With `operator`, a chat key does not see it."""
    answer: Json = None
    exact: Json = Field(default=None, exclude=True, repr=False)
    """Of a hook's value, or of an edited payload."""
    answered_by: str | None = None
    reason: str | None = None
    created_at: datetime
    expires_at: datetime | None = None
    closed_at: datetime | None = None

    def is_open(self, now: datetime) -> bool:
        """A wait that is past its deadline stays pending until its run hears of that."""
        return self.status == "pending" and (self.expires_at is None or now < self.expires_at)

    @property
    def is_gate(self) -> bool:
        """Whether it is the approval of an agent's tool call, whose id is then its token."""
        is_named = self.title == f"Approve {self.topic}" and self.token is not None
        return self.kind == "approval" and self.json_schema is not None and is_named

    @property
    def verdict(self) -> str:
        """Its status, or for a decision what that was."""
        if self.status == "answered" and self.kind == "approval":
            return "approved" if self.answer["approved"] else "rejected"
        if self.status == "answered" and self.kind == "confirmation":
            return "confirmed" if self.answer["confirmed"] else "declined"
        return self.status
