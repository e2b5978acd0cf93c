"""What a host sends."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool, TypeAdapter, ValidationError

from outlast.core.codec import Json, Record
from outlast.core.errors import OutlastError, explain

PermissionMode = Literal["default", "plan", "acceptEdits", "auto", "bypassPermissions"]

Short = Annotated[str, Field(min_length=1, max_length=160)]


class ApprovalDecision(Record):
    """A host's answer to an `ApprovalRequest`."""

    kind: Literal["acceptOnce", "acceptForTurn", "acceptForSession", "decline", "cancel"]
    """What was decided.

    `acceptForTurn` and `acceptForSession` also approve later calls of the same tool with exactly
    the same arguments. `cancel` declines, and also interrupts the run.
    """
    reason: str | None = Field(default=None, max_length=4_096)
    """An explanation, which is stored with the answer."""

    @property
    def approves(self) -> bool:
        return self.kind.startswith("accept")

    @classmethod
    def of(cls, verdict: object) -> "ApprovalDecision":
        if isinstance(verdict, bool):
            return cls(kind="acceptOnce" if verdict else "decline")
        return cls.model_validate(verdict)


class SentFile(Record):
    name: str
    data: str
    """The file's content, in base64."""


class Send(Record):
    type: Literal["user"] = "user"
    text: str = ""
    images: list[str] = []
    files: list[SentFile] = []
    steer: StrictBool = False
    llm: Json = None


class Control(Record):
    type: Literal["interrupt", "compact", "resume"]


class Feedback(Record):
    type: Literal["feedback"] = "feedback"
    kind: Literal["positive", "negative", "correction"]
    turn_id: Short | None = None
    comment: str | None = None


class Approve(Record):
    type: Literal["approval"] = "approval"
    id: Short
    approve: StrictBool = False
    decision: ApprovalDecision | None = None
    binding: str | None = None


class Answer(Record):
    type: Literal["answer"] = "answer"
    id: Short
    answer: Json = None
    binding: Json = None


class Hello(Record):
    type: Literal["hello"]
    protocol_version: int = 1
    min_protocol_version: int = 1
    features: list[str] | None = None


class Plan(Record):
    type: Literal["plan"]
    action: Literal["enter", "approve", "reject", "revise", "regenerate"]


class SlashCommand(Record):
    type: Literal["slash_command"]
    request_id: Short
    command: str = Field(min_length=1, max_length=128)


Command = Send | Control | Feedback | Approve | Answer | Hello | Plan | SlashCommand

_COMMAND: TypeAdapter[Command] = TypeAdapter(
    Annotated[Command, Field(discriminator="type")], config={"defer_build": True}
)


def parse_command(value: Json) -> Command:
    try:
        return _COMMAND.validate_python(value)
    except ValidationError as error:
        problem = f"The line is no command: {explain(error)[:1_000]}"
        raise OutlastError("request_invalid", problem) from None
