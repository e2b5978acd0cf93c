"""A run's journal: everything that reached its workflow code from outside, in order of arrival.

This is a stored format. A field may be added, with a default. No field may change its meaning.
"""

from datetime import datetime
from secrets import token_hex
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, TypeAdapter

from outlast.core.callers import Caller, Partition, partition_of
from outlast.core.codec import Json, Record
from outlast.core.failures import Failure
from outlast.core.runs import QueueClass, RunKind, WaitKind
from outlast.core.trials import Trial

Effect = Literal["read", "idempotent", "once"]
CallKind = Literal["step", "turn", "tool", "timeout"] | WaitKind

STEP_KINDS: tuple[CallKind, ...] = ("step", "turn", "tool")
IN_DOUBT = ("outcome_unknown", "connection_timeout", "connection_provider_failed")
"""The codes of the errors that leave open whether a write was made."""

_UNIQUE, _BY_NAME = "u", "v"
"""A seed's first letter is the version of the rules by which its run derives ids.

A run keeps the version that it began with. Since `u`, keys are derived from the seed. Since `v`, a
step is identified by its arguments bound to parameter names, however they were passed.
"""


class Call(Record):
    """One step or wait that workflow code asked for."""

    id: str
    """`name:fingerprint:n`, for the nth call of that name with those arguments."""
    kind: CallKind
    name: str
    input: Json = None
    """For people to read, and cut short if it is long. Replay compares only the id."""


class Started(Record):
    """A step is about to do what must not be repeated, or a wait is about to open."""

    type: Literal["started"] = "started"
    at: datetime
    call: Call


class Completed(Record):
    type: Literal["completed"] = "completed"
    at: datetime
    call: Call
    value: Json = None
    exact: Json = None
    """The value's `Encoded.exact`. The API never shows it."""
    attempt: int = 1
    started_at: datetime | None = None
    warnings: list[str] = []


class Failed(Record):
    type: Literal["failed"] = "failed"
    at: datetime
    call: Call
    error: Failure
    attempt: int = 1
    started_at: datetime | None = None
    warnings: list[str] = []
    retry_at: datetime | None = None
    """When the next attempt is due. If None, the failure is final and workflow code sees it."""
    is_outage: bool = False
    """Whether the failure is an outage, which is retried without counting against `retries`."""

    @property
    def is_in_doubt(self) -> bool:
        """Whether the attempt may have had its effect although it failed."""
        return self.error.fields.get("code") in IN_DOUBT


class Dropped(Record):
    """Workflow code stopped waiting for a call that had begun, as when the call loses a race."""

    type: Literal["dropped"] = "dropped"
    at: datetime
    call: Call


class Cancelled(Record):
    """Someone cancelled the run."""

    type: Literal["cancelled"] = "cancelled"
    at: datetime


class Patched(Record):
    """The run took the new side of a `patched` guard."""

    type: Literal["patched"] = "patched"
    at: datetime
    id: str


class Kept(Record):
    """An outcome from before a retry or a fork. It is reused if the same call is made again."""

    type: Literal["kept"] = "kept"
    outcome: Annotated[Completed | Failed, Field(discriminator="type")]

    @property
    def call(self) -> Call:
        return self.outcome.call


Entry = Started | Completed | Failed | Dropped | Cancelled | Patched | Kept
Outcome = Completed | Failed

_Tagged = Annotated[Entry, Field(discriminator="type")]
ENTRIES: TypeAdapter[list[Entry]] = TypeAdapter(list[_Tagged], config=ConfigDict(defer_build=True))


class Origin(Record):
    """Everything that workflow code is given at its start."""

    run_id: str
    kind: RunKind
    name: str
    input: Json
    exact: Json = None
    session_id: str | None = None
    root_session_id: str | None = None
    """For a child run, the session of the run at the top."""
    parent_id: str | None = Field(default=None, exclude=True)
    """No replay depends on it, so an exported history does without it."""
    caller: Caller | None = None
    tenant: str | None = None
    priority: QueueClass = "normal"
    trial: Trial | None = Field(default=None, exclude_if=lambda trial: trial is None)
    seed: str
    generation: int = 0
    """How often the run has called `continue_as_new`. Each generation has its own seed."""
    started_at: datetime

    @property
    def partition(self) -> Partition | None:
        return partition_of(self.caller, self.tenant)

    @property
    def payer(self) -> Partition | None:
        """Whose budget and usage its model calls count against."""
        return None if self.trial else self.partition

    @property
    def is_first_format(self) -> bool:
        """Whether steps are identified by their arguments as passed, and not by parameter name."""
        return not self.seed.startswith(_BY_NAME)

    @property
    def identity(self) -> str:
        """The source of the run's keys and ids. A run id alone can be reused after pruning."""
        is_unique = self.seed.startswith((_UNIQUE, _BY_NAME))
        return f"{self.run_id}:{self.seed}" if is_unique else self.run_id


def new_seed() -> str:
    return _BY_NAME + token_hex(16)


class History(Record):
    """A run, complete enough to be replayed without its database."""

    format: Literal[1] = 1
    origin: Origin
    journal: list[_Tagged]
    rewrites: int = Field(default=0, exclude=True)
    """How often the stored journal has been replaced."""

    def shown(self) -> Json:
        """Return the history without exact forms, which may hold fields excluded from JSON."""
        history = self.model_dump(exclude={"origin": {"exact"}})
        entries = [entry.get("outcome", entry) for entry in history["journal"]]
        for part in entries:
            part.pop("exact", None)
            entries += [part["error"]] if "error" in part else part.get("causes", [])
        return history
