"""The `access` that a step's code and an agent's tools get. It is valid only during their call."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, TypeVar

from pydantic import BaseModel

from outlast.core.codec import Codec, Json, Record, dumps, loads
from outlast.core.durations import Duration
from outlast.core.errors import OutlastError
from outlast.core.runs import Audience
from outlast.core.secrets import refuse_revealed
from outlast.durable import questions
from outlast.durable.commands import OpenWait
from outlast.durable.questions import Confirmation, Question

if TYPE_CHECKING:
    from outlast.blueprints.storage import StorageReader, StorageWriter
    from outlast.projects.folder import ProjectFolder

S = TypeVar("S", bound=BaseModel)

MAX_STATE_BYTES = 2**20

current: ContextVar[object] = ContextVar("outlast_access", default=None)


class Signal:
    """`access.signal`: is set when the call is cancelled.

    The call's asyncio task is cancelled too. Code in a thread must check `cancelled` itself.
    """

    def __init__(self) -> None:
        self._event, self._has_ended = asyncio.Event(), False

    @property
    def cancelled(self) -> bool:
        """Whether the call has been cancelled."""
        return self._event.is_set()

    async def wait(self) -> None:
        """Wait until the call is cancelled."""
        await self._event.wait()

    def _end(self, *, is_cancelled: bool) -> None:
        self._has_ended = True
        if is_cancelled:
            self._event.set()

    def _guard(self) -> None:
        if self._has_ended:
            raise _failed("the call that it was given to has ended")


class State(Generic[S]):
    """`access.state`: the state that the steps of a stage share."""

    def __init__(self, model: type[S], stored: Json, guard: Callable[[], None]) -> None:
        self._codec, self._stored, self._guard = Codec[S](model, "The state"), stored, guard

    @property
    def value(self) -> S:
        """A copy of the state. To save a change, pass the copy to `update`."""
        if not self.exists:
            raise OutlastError("state_invalid", "The stage has no state. Create one first.")
        return self._codec.decode(loads(dumps(self._stored)))

    @property
    def exists(self) -> bool:
        """Whether the stage has a state."""
        self._guard()
        return self._stored is not None

    def create(self, value: S) -> None:
        """Set the state. Raises `state_invalid` if the stage already has a state."""
        if self.exists:
            raise OutlastError("state_invalid", "The stage has a state already. Update that.")
        self._write(value)

    def update(self, value: S) -> None:
        """Replace the whole state. Raises `state_invalid` if the stage has no state."""
        if not self.exists:
            raise OutlastError("state_invalid", "The stage has no state. Create one first.")
        self._write(value)

    def clear(self) -> None:
        """Remove the state. The stage's `init` is not called again."""
        self._guard()
        self._stored = None

    def _encoded(self, value: object) -> Json:
        if isinstance(value, BaseModel):
            value = value.model_dump(warnings=False, round_trip=True)
        return self._codec.encode(value)

    def _write(self, value: object) -> None:
        """Validate and keep a value. `model_copy` and assignment do not validate an instance."""
        try:
            encoded = self._encoded(value)
            is_stable = dumps(self._encoded(self._codec.decode(encoded))) == dumps(encoded)
        except OutlastError as error:
            raise OutlastError("state_invalid", error.message, faults=error.faults) from None
        if not is_stable:
            problem = "The state would read back as another value. Its model has a validator that"
            raise OutlastError("state_invalid", f"{problem} changes it, or a one-way alias.")
        if len(dumps(encoded)) > MAX_STATE_BYTES:
            raise OutlastError("state_invalid", "A stage's state may have 1 MiB at most.")
        refuse_revealed(encoded, "The state")
        self._stored = encoded


class Request(Record):
    """What code asks of a person. This is a stored format."""

    kind: Literal["question", "confirmation"]
    text: str | None
    """The text of a confirmation, or the title of the questions."""
    questions: list[Question] = []
    timeout: float | None = None
    to: Audience = "operator"

    def asks_like(self, other: "Request") -> bool:
        return self == other.model_copy(update={"to": self.to})

    def command(self) -> OpenWait:
        if self.kind == "question":
            return questions.asking(self.questions, self.text, self.timeout, self.to)
        return questions.confirming(self.text or "", self.timeout, self.to)


@dataclass(frozen=True)
class SavedWait:
    """The wait from which a step's `recover` function continues."""

    id: str
    kind: Literal["question", "confirmation"]
    request: Request
    """What the step's code asked."""
    answer: Any
    """What `ask` or `confirm` would have returned, or None for questions that timed out."""


class Interaction:
    """`access.interaction`: asks a person, and waits for the answer. Ask one thing at a time."""

    def __init__(self, wait: Callable[[Request], Awaitable[Json]]) -> None:
        self._wait = wait

    async def ask(
        self,
        asked: Sequence[Question],
        /,
        *,
        title: str | None = None,
        timeout: Duration | None = None,
        to: Audience = "operator",
    ) -> dict[str, str | None]:
        """Ask a person questions, and return the answers by question id.

        Args:
            title: A heading for the questions.
            timeout: How long to wait before raising `TimeoutError`.
            to: Who is asked: an `operator`, or the `caller` who started the run.
        """
        limit = questions.asking(asked, title, timeout, to).timeout
        request = Request(kind="question", text=title, questions=[*asked], timeout=limit, to=to)
        return questions.answers_in(await self._wait(request))

    async def confirm(
        self, text: str, *, timeout: Duration | None = None, to: Audience = "operator"
    ) -> Confirmation:
        """Ask a person to confirm something. Read `confirmed` on the result.

        Args:
            timeout: How long to wait for the answer.
            to: Who is asked: an `operator`, or the `caller` who started the run.
        """
        limit = questions.confirming(text, timeout, to).timeout
        return questions.confirmation_in(
            await self._wait(Request(kind="confirmation", text=text, timeout=limit, to=to))
        )


@dataclass(frozen=True)
class ToolAccess(Generic[S]):
    """What a tool of an agent step can use: the stage's state, and read-only storage.

    To get it, give the tool a parameter of this type. The model does not see that parameter.
    """

    state: State[S]
    storage: "StorageReader"
    signal: Signal
    project: "ProjectFolder | None"
    """The project folder, or None unless `outlast.toml` gives the blueprint a `project`."""

    @staticmethod
    def __provide__() -> object:
        return agent_access()


@dataclass(frozen=True)
class Access(Generic[S]):
    """What the code of a `CodeStep` can use. It is valid only during that call.

    Attributes:
        state: The stage's state. Changes are saved when the code returns or waits.
        storage: The blueprint's artifacts and records, which outlive runs.
        interaction: Asks a person questions, or for a confirmation.
        signal: Says whether the call has been cancelled.
        project: The project folder, or None unless `outlast.toml` gives the blueprint a `project`.
    """

    state: State[S]
    storage: "StorageWriter"
    interaction: Interaction
    signal: Signal
    project: "ProjectFolder | None"

    @staticmethod
    def __provide__() -> NoReturn:
        raise _failed("only a step's code is given Access")


def agent_access() -> ToolAccess[Any]:
    """Return the `ToolAccess` of the current tool call, for code that has no such parameter.

    Raises `step_execution_failed` outside a tool call of a blueprint's agent step.
    """
    if (bound := current.get()) is None:
        raise _failed("it is missing, because no agent step of a blueprint is calling a tool here")
    if hasattr(bound, "interaction") or hasattr(getattr(bound, "storage", None), "commit"):
        raise _failed("it is over-privileged: it could commit or ask, and a tool may do neither")
    if not isinstance(bound, ToolAccess) or None in (bound.state, bound.storage, bound.signal):
        raise _failed("it is incomplete: it needs a state, a storage and a signal")
    bound.signal._guard()
    return bound


def _failed(cause: str) -> OutlastError:
    return OutlastError("step_execution_failed", f"The access cannot be used: {cause}.")
