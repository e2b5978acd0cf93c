"""The messages of a conversation, in a form that belongs to no provider and no wire."""

from typing import Literal

from outlast.core.codec import Json, Record

Completion = Literal["complete", "tool_calls", "length", "filtered"]


class ToolCall(Record):
    id: str
    name: str
    arguments: str
    """The text that the model wrote, which need not be valid JSON."""
    opaque: dict[str, Json] = {}


class Message(Record):
    role: Literal["user", "assistant", "tool"]
    content: str = ""
    id: str = ""
    parent_id: str | None = None
    """The message before this one. Messages form a tree, so a conversation can branch."""

    tool_calls: list[ToolCall] = []
    completion: Completion | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    model: str | None = None
    opaque: dict[str, Json] = {}
    """Members that the model which wrote them wants back unchanged, such as signed reasoning."""

    tool_call_id: str | None = None
    is_error: bool = False

    @property
    def text(self) -> str:
        """What a person is shown."""
        return self.content or self.refusal or ""


class Tokens(Record):
    input: int = 0
    output: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(input=self.input + other.input, output=self.output + other.output)


class Cost(Record):
    tokens: Tokens = Tokens()
    usd: float | None = None
    """None when the price is unknown."""

    def __add__(self, other: "Cost") -> "Cost":
        usd = None if self.usd is None or other.usd is None else self.usd + other.usd
        return Cost(tokens=self.tokens + other.tokens, usd=usd)
