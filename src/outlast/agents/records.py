"""What an agent's run stores: its input and its steps' results. These are stored formats."""

from typing import Literal

from pydantic import Field

from outlast.core.codec import Encoded, Json, Record
from outlast.core.journal import Effect
from outlast.core.key_prefixes import WORKFLOWS
from outlast.core.messages import Cost, Message, ToolCall, ToolSpec
from outlast.core.outcomes import Fallback
from outlast.core.runs import ApprovalPolicy, Editable, Preview

HEAD = "head"
MAX_CLIENT_TOOLS = 500

ExecutionMode = Literal["step", "body", "child", "question", "client"]
"""What executes a tool call: a step, workflow code (`body`), a child run, a person or a client."""


class Hosting(Record):
    """What a host passes to a run that it starts. The run passes it on to its subagents."""

    folder: str
    session: str
    model: str | None = None
    checkpoint: str
    """The id under which the folder is saved before the first change."""
    is_attended: bool = True
    """False in a blueprint, where there is no editor to ask."""


class RunAreas(Record):
    """The key prefixes under which a run keeps its files and its state."""

    files: str
    state: str
    hosting: Hosting | None = None
    has_sandbox: bool = False
    has_project: bool = False
    """Whether the agent has the project's tools. They then take the place of the file tools."""
    owner: str | None = None
    """For an agent that works as another's subagent: that agent, whose files it uses."""
    owner_results: str | None = None
    above: list[str] = []
    """All the agents for which it works, the outermost first. Their middleware holds for it."""

    @property
    def results(self) -> str:
        """Where tools' results are kept. It is never a folder that other runs share."""
        own = self.state if self.files.startswith(WORKFLOWS) else self.files
        return self.owner_results or own


class ChatOptions(Record):
    """The options that a chat client sends with its messages."""

    system: str = ""
    tools: list[ToolSpec] = Field(default=[], max_length=MAX_CLIENT_TOOLS)
    must_call: list[str] = []
    """Names of the client's tools. The first turn gets only these, and must call one of them."""
    answer_schema: Json = None


class Task(Record):
    """The function that a subtask runs, and the tools, bindings and limits that it gets."""

    function: str
    """The function's path, as `module:name`."""
    tools: list[str] = []
    bindings: list[str] = []
    limits: dict[str, int | float | None] = {}


class Resources(Record):
    """The bindings that a handler may use. These are names, and never credentials."""

    models: dict[str, str] = {}
    """The model id for each binding's name."""
    connections: list[str] = []
    sandbox_pools: list[str] = []


class GateTerms(Record):
    """What a `Gate` asks of one call's approval."""

    policy: ApprovalPolicy | None = None
    timeout: float | None = None
    fallback: Fallback | None = None
    editable: Editable = Field(default=True, exclude_if=lambda editable: editable is True)
    is_deferred: bool = False


class ToolCallPlan(Record):
    """What is to be done with one tool call."""

    problem: str | None = None
    """Why the call cannot run. The model reads this."""
    arguments: Json = None
    exact: Json = Field(default=None, exclude=True)
    """The `Encoded.exact` part of the arguments. The journal keeps it beside the turn's value."""
    way: ExecutionMode = "step"
    effect: Effect = "once"
    retries: int = 3
    timeout: float | None = None
    gate: Json = None
    """The schema of the arguments if a person must approve the call, and otherwise None."""
    terms: GateTerms = Field(default_factory=GateTerms)
    has_gate: bool = False
    """Whether the tool has a gate, even if that has let this call pass."""
    preview: Preview | None = None
    connections: list[str] = Field(default=[], exclude_if=lambda ids: not ids)
    """Those per user, which the caller must have authorized before the call starts."""


class DeferredCall(Record):
    """A tool call that waits for its approval in a run of its own, while the chat goes on."""

    call: ToolCall
    plan: ToolCallPlan
    exact: Json = None


class AgentInput(ChatOptions):
    """The input of an agent's run."""

    messages: list[Message]
    """Only the messages that the session does not have yet."""
    after: str | None = HEAD
    """The id of the message that `messages` follow, or None to start a new branch.

    `HEAD` means the session's latest message at the time when the run begins.
    """
    steer: bool = False
    """Whether the run ahead of this one in the session may take its message."""
    subagent: str | None = None
    depth: int = 0
    """How many subagents deep the run is."""
    home: RunAreas | None = None
    """Where the run keeps its files and state. A subagent uses its parent's prefixes."""
    task: Task | None = None
    deferred: DeferredCall | None = None
    only_compact: bool = False
    """If true, the run has no message, and only shortens the history."""
    _exact: Json = None
    """The `Encoded.exact` part of a subtask's input."""


class Taken(Record):
    """An earlier run has taken this run's message, and its answer stands for both."""

    run_id: str
    output: Json = None


class Setup(Record):
    """The first step's result."""

    loop_version: int
    after: str | None
    home: RunAreas
    prompt_key: str
    prompt_version: int | None
    """The version that was published when the run began, if any was."""
    spill_over: int | None
    """A tool result with more characters than this is written to a file."""
    resources: Resources = Field(default_factory=Resources)
    taken: Taken | None = None


class OutputValidation(Record):
    """The result of validating an answer: the parsed `output`, or the `fault` that was found."""

    output: Json = None
    fault: str | None = None


class Steering(Record):
    """The result of a model call's step that has found new messages, and so has called no model."""

    steering: list[Message]


class TurnRecord(Record):
    """The result of a model call's step: the reply, and a plan for each of its tool calls."""

    message: Message
    cost: Cost = Field(default_factory=Cost)
    rulings: list[ToolCallPlan] = []
    verdict: OutputValidation | None = None
    is_cut_off: bool = False
    """Whether the answer was cut short. Older journals lack this, so they replay as they ran."""

    def stored(self) -> Encoded:
        exact = [plan.exact for plan in self.rulings]
        return Encoded(self.model_dump(exclude_defaults=True), exact if any(exact) else None)

    @classmethod
    def restored(cls, stored: Encoded) -> "TurnRecord | Steering | None":
        if stored.json and "steering" in stored.json:
            return Steering.model_validate(stored.json)
        for plan, exact in (
            zip(stored.json["rulings"], stored.exact, strict=True) if stored.exact else ()
        ):
            plan["exact"] = exact
        return cls.model_validate(stored.json) if stored.json else None


class Summary(Record):
    """The result of a compaction step."""

    message: Message
    cost: Cost
