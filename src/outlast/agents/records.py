"""What an agent's run stores: its input and its steps' results. These are stored formats."""

from typing import Literal

from pydantic import Field

from outlast.core.codec import Encoded, Json, Record
from outlast.core.journal import Effect
from outlast.core.messages import Cost, Message, ToolSpec

HEAD = "head"
MAX_CLIENT_TOOLS = 500

ExecutionMode = Literal["step", "body", "child", "question", "client"]
"""How a call is carried out: in a step, in the body, by a child run, a person or the client."""


class Hosting(Record):
    """What a host gives the run that it starts, and that run its subagents."""

    folder: str
    session: str
    model: str | None = None
    checkpoint: str
    """The id under which the folder is saved before the first change."""


class RunAreas(Record):
    """The areas in which a run keeps its files and its state."""

    files: str
    state: str
    hosting: Hosting | None = None


class ChatOptions(Record):
    """What a chat client wants of the agent, besides an answer."""

    system: str = ""
    tools: list[ToolSpec] = Field(default=[], max_length=MAX_CLIENT_TOOLS)
    must_call: list[str] = []
    """The first turn has only these of the client's tools, and has to call one."""
    answer_schema: Json = None


class Task(Record):
    """What a subtask runs, and all that it has."""

    function: str
    """`module:name`."""
    tools: list[str] = []
    bindings: list[str] = []
    limits: dict[str, int | float | None] = {}


class Resources(Record):
    """The bindings that a handler may use. These are names, and never credentials."""

    models: dict[str, str] = {}
    """The id of the model behind each."""
    connections: list[str] = []
    sandbox_pools: list[str] = []


class AgentInput(ChatOptions):
    messages: list[Message]
    """Only those that the session does not have yet."""
    after: str | None = HEAD
    """The message that they follow: an id, the session's latest when the run begins, or none."""
    subagent: str | None = None
    home: RunAreas | None = None
    """A subagent's is its parent's."""
    task: Task | None = None
    only_compact: bool = False
    """Such a run has no message, and only shortens the history."""
    _exact: Json = None
    """Of a subtask's input."""


class Setup(Record):
    """The first step's result."""

    loop_version: int
    after: str | None
    home: RunAreas
    prompt_key: str
    prompt_version: int | None
    """The version that was published when the run began, if any was."""
    spill_over: int | None
    """The characters from which a tool's result goes to a file."""
    resources: Resources = Field(default_factory=Resources)


class ToolCallPlan(Record):
    """What is to be done with one tool call."""

    problem: str | None = None
    """Why it cannot run, for the model to read."""
    arguments: Json = None
    exact: Json = Field(default=None, exclude=True)
    """Of the arguments. The journal keeps it beside the turn's value."""
    way: ExecutionMode = "step"
    effect: Effect = "once"
    retries: int = 3
    timeout: float | None = None
    gate: Json = None
    """If a person must approve it, the schema of its arguments."""


class OutputValidation(Record):
    """Whether an answer has the shape that was asked for."""

    output: Json = None
    fault: str | None = None


class TurnRecord(Record):
    message: Message
    cost: Cost = Field(default_factory=Cost)
    rulings: list[ToolCallPlan] = []
    verdict: OutputValidation | None = None
    is_cut_off: bool = False
    """Whether its text is not a whole answer. Older runs, which have gone on with it, lack this."""

    def stored(self) -> Encoded:
        exact = [plan.exact for plan in self.rulings]
        return Encoded(self.model_dump(exclude_defaults=True), exact if any(exact) else None)

    @classmethod
    def restored(cls, stored: Encoded) -> "TurnRecord | None":
        for plan, exact in (
            zip(stored.json["rulings"], stored.exact, strict=True) if stored.exact else ()
        ):
            plan["exact"] = exact
        return cls.model_validate(stored.json) if stored.json else None


class Summary(Record):
    message: Message
    cost: Cost
