"""A trial: an agent's run that has no effect, because a recording answers for the world."""

from typing import Literal

from pydantic import ConfigDict, Field

from outlast.core.codec import Json, Record

MAX_RECORDED = 2_000


class _Recorded(Record):
    model_config = ConfigDict(extra="forbid")


class RecordedCall(_Recorded):
    """A call of a tool, or of a handler's step, and what it gave."""

    name: str
    arguments: Json = None
    """None matches any."""
    result: Json = None
    error: str | None = None
    approval: Literal["approved", "rejected"] | None = None
    """What a person said, if the call needed their approval."""
    reason: str | None = None
    edited: Json = None
    """The arguments that it ran with, if the person changed them."""

    def is_for(self, name: str, arguments: Json) -> bool:
        return self.name == name and (self.arguments is None or self.arguments == arguments)


class RecordedWait(_Recorded):
    """A wait of a handler or of `ask_user`, and its answer."""

    kind: Literal["approval", "question", "confirmation", "hook", "child"]
    answer: Json = None
    """As the API takes it. For a child, its output."""
    is_expired: bool = False
    subagent: str | None = None
    """Who has asked, if not the agent itself."""


class Recording(_Recorded):
    tools: list[RecordedCall] = Field(default=[], max_length=MAX_RECORDED)
    steps: list[RecordedCall] = Field(default=[], max_length=MAX_RECORDED)
    waits: list[RecordedWait] = Field(default=[], max_length=MAX_RECORDED)
    """Those of each kind are used in order."""
    live: bool = False
    """Whether a `read` tool or step really runs, if its call is not recorded."""


class Trial(Record):
    """A run has this from its start, and so have its children."""

    agent: str
    recording: Recording = Field(default_factory=Recording)
    prompt_key: str | None = None
    prompt: int | None = None
    """The version of that prompt of the agent, in place of the published one."""
    model: str | None = None
    budget: str = ""
    """The name under which the trials of an eval share `max_cost`."""
    max_cost: float | None = None
