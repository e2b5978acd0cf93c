"""The fields of a chat completion request that Outlast uses. Other fields are ignored."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, PlainValidator, PositiveInt, StrictBool

from outlast.agents.records import MAX_CLIENT_TOOLS, ChatOptions
from outlast.core.codec import Json
from outlast.core.files import File
from outlast.core.messages import Message, ToolCall
from outlast.core.schemas import checked_schema
from outlast.protocols.chat import Content, Stop, Stops, ToolName, client_tool, forced
from outlast.protocols.text_bounds import TextBounds


def _content(given: Json) -> Content:
    if isinstance(given, list):
        return Content.joined(map(_part, given))
    if not isinstance(given, str | None):
        raise ValueError("it must be a string or a list of parts")
    return Content(given or "")


def _part(part: Json) -> Content:
    match part:
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return Content(text)
        case {"type": "image_url", "image_url": {"url": str(url)} | str(url)}:
            return Content(images=[url])
        case {"type": "file", "file": {"file_data": str(data)} as file}:
            return Content(files=[File.from_base64(str(file.get("filename") or ""), data)])
    kind = part.get("type") if isinstance(part, dict) else part
    raise ValueError(
        f"a part must be a whole 'text', 'image_url' or 'file' with its data, and {kind!r:.50} is "
        "not"
    )


def _one(n: int | None) -> int | None:
    if n not in (None, 1):
        raise ValueError("it must be 1, because an agent acts as it answers")
    return n


class _Called(BaseModel):
    """The function name and arguments of a tool call."""

    name: str
    arguments: str = ""


class _ToolCall(BaseModel):
    id: str
    function: _Called


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[Content, PlainValidator(_content)] = Content()
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None


class _Function(BaseModel):
    name: ToolName
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Tool(BaseModel):
    function: _Function | None = None
    """A tool without a function is a provider's built-in tool, and is ignored."""


class _Schema(BaseModel):
    shape: dict[str, Any] = Field(default={}, alias="schema")


class _Format(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema = _Schema()


class _StreamOptions(BaseModel):
    include_usage: StrictBool | None = None


class CompletionRequest(BaseModel):
    model: str
    messages: list[_Message] = Field(min_length=1)
    tools: list[_Tool] | None = Field(default=None, max_length=MAX_CLIENT_TOOLS)
    tool_choice: Literal["none", "auto", "required"] | _Tool | None = None
    response_format: _Format | None = None
    stream: StrictBool | None = None
    stream_options: _StreamOptions | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    stop: Stop | Stops | None = None
    n: Annotated[int | None, AfterValidator(_one)] = None

    @property
    def bounds(self) -> TextBounds:
        stops = [self.stop] if isinstance(self.stop, str) else self.stop or ()
        return TextBounds(self.max_completion_tokens or self.max_tokens, stops)

    @property
    def wants_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)

    def conversation(self) -> list[Message]:
        return [
            m.content.message(
                m.role,
                tool_calls=[
                    ToolCall(id=c.id, **dict(c.function))
                    for c in m.tool_calls or []
                    if m.role == "assistant"
                ],
                tool_call_id=m.tool_call_id if m.role == "tool" else None,
            )
            for m in self.messages
            if m.role == "user" or m.role == "assistant" or m.role == "tool"
        ]

    def asks(self) -> ChatOptions:
        system = [m.content.text for m in self.messages if m.role in ("system", "developer")]
        offered = [] if self.tool_choice == "none" else self.tools or []
        tools = [client_tool(**dict(tool.function)) for tool in offered if tool.function]
        chosen = self.tool_choice.function if isinstance(self.tool_choice, _Tool) else None
        must_call = chosen or self.tool_choice == "required"
        shape = None
        if self.response_format and self.response_format.type != "text":
            given = self.response_format.json_schema.shape or {"type": "object"}
            shape = checked_schema("The schema in response_format", given)
        return ChatOptions(
            system="\n\n".join(system),
            tools=tools,
            must_call=forced(tools, chosen.name if chosen else None) if must_call else [],
            answer_schema=shape,
        )
