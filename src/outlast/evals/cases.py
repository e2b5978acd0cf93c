"""Datasets and their cases. The layout is that of Pydantic Evals, with the agent's name added."""

from collections import Counter
from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from outlast.core.callers import Caller
from outlast.core.codec import Json, Record
from outlast.core.errors import OutlastError
from outlast.core.messages import Message
from outlast.core.trials import Recording
from outlast.core.unknown_keys import explain_with_hints

MAX_CASES = 1_000


class _Strict(Record):
    model_config = ConfigDict(extra="forbid")


class CalledTool(_Strict):
    id: str
    name: str
    arguments: str


class Said(_Strict):
    """A message, with only what a person would write into a case."""

    role: Annotated[str, Field(pattern="^(user|assistant|tool)$")] = "user"
    content: str = ""
    kind: str | None = None
    payload: Json = None
    tool_calls: list[CalledTool] = []
    tool_call_id: str | None = None

    @classmethod
    def of(cls, message: Message) -> Self:
        calls = [call.model_dump(include={*CalledTool.model_fields}) for call in message.tool_calls]
        kept = message.model_dump(include={*cls.model_fields})
        files = "".join(f"\n[The file {each.name} was attached.]" for each in message.files)
        files += "\n[An image was attached.]" * len(message.images)
        return cls.model_validate(kept | {"tool_calls": calls, "content": message.text + files})

    def message(self) -> Message:
        return Message.model_validate(self.model_dump())


def _as_messages(given: Json) -> Json:
    items = given if isinstance(given, list) else [given]
    return [each if isinstance(each, dict | Said) else {"content": each} for each in items]


Messages = Annotated[list[Said], BeforeValidator(_as_messages)]


class Inputs(Recording):
    """What an agent is given, and what the world answers."""

    messages: Messages = Field(min_length=1)
    history: Messages = []
    """The earlier turns."""
    system: str = ""
    """What a chat client has added to the instruction."""
    caller: Caller | None = None
    tenant: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Json) -> Json:
        return {"messages": given} if isinstance(given, str | list) else given

    @model_validator(mode="after")
    def _ends_with_the_user(self) -> Self:
        if (last := self.messages[-1]).role != "user" or last.message().is_empty:
            raise ValueError("the last of the messages must be the user's, and not empty")
        return self

    @property
    def recording(self) -> Recording:
        return Recording(**{name: getattr(self, name) for name in Recording.model_fields})


class Case(_Strict):
    name: Annotated[str, Field(min_length=1, max_length=300, coerce_numbers_to_str=True)]
    inputs: Inputs
    metadata: Json = None
    expected_output: Json = None
    evaluators: list[Json] = Field(default=[], max_length=100)


class Dataset(_Strict):
    agent: str
    name: str | None = None
    evaluators: list[Json] = Field(default=[], max_length=100)
    """For every case."""
    cases: list[Case] = Field(min_length=1, max_length=MAX_CASES)

    @model_validator(mode="after")
    def _has_distinct_names(self) -> Self:
        if twice := [name for name, n in Counter(c.name for c in self.cases).items() if n > 1]:
            raise ValueError(f"two cases are named {twice[0]!r}")
        return self

    @classmethod
    def checked(cls, given: Json, where: str = "The dataset") -> Self:
        try:
            return cls.model_validate(given)
        except (ValidationError, OutlastError) as error:
            cause = (
                explain_with_hints(error, cls)
                if isinstance(error, ValidationError)
                else error.message
            )
            raise OutlastError("dataset_invalid", f"{where}: {cause}") from None
