"""The fields of a Messages request that Outlast uses. Other fields are ignored."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PlainValidator, PositiveInt, StrictBool

from outlast.agents.records import MAX_CLIENT_TOOLS, ChatOptions
from outlast.agents.transcript import as_json
from outlast.core.codec import Json
from outlast.core.files import File
from outlast.core.messages import Message, ToolCall
from outlast.core.schemas import checked_schema
from outlast.protocols.chat import Content, Stops, ToolName, client_tool, forced
from outlast.protocols.text_bounds import TextBounds

Block = Content | ToolCall | Message
"""Content, a tool call, or a tool's result."""


def _blocks(given: Json) -> list[Block]:
    if not isinstance(given, str | list | None):
        raise ValueError("it must be a string or a list of blocks")
    return list(map(_block, given)) if isinstance(given, list) else [Content(given or "")]


def _block(block: Json) -> Block:
    match block:
        case {"type": "text", "text": str(text)}:
            return Content(text)
        case {"type": "document", "source": {"type": "text", "data": str(text)}}:
            return Content(text)
        case {"type": "document", "source": {"type": "base64", "data": str(data)}}:
            return Content(
                files=[File.from_base64(str(block.get("title") or "document.pdf"), data)]
            )
        case {"type": "image", "source": {"type": "url", "url": str(url)}}:
            return Content(images=[url])
        case {"type": "image", "source": {"media_type": str(kind), "data": str(data)}}:
            return Content(images=[f"data:{kind};base64,{data}"])
        case {"type": "thinking" | "redacted_thinking"}:
            return Content()
        case {"type": "tool_use", "id": str(id), "name": str(name), "input": dict(input)}:
            return ToolCall(id=id, name=name, arguments=as_json(input))
        case {"type": "tool_result", "tool_use_id": str(id)}:
            shown, failed = _shown(_blocks(block.get("content"))), block.get("is_error") is True
            return shown.message("tool", tool_call_id=id, is_error=failed)
    other = block.get("type") if isinstance(block, dict) else block
    raise ValueError(
        "a block must be a whole text, image, document with its data, thinking, tool_use or "
        "tool_result, "
        f"and {other!r:.50} is not"
    )


def _shown(blocks: list[Block]) -> Content:
    return Content.joined(block for block in blocks if isinstance(block, Content))


Blocks = Annotated[list[Any], PlainValidator(_blocks)]


class _Message(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: Blocks

    def ours(self) -> Iterator[Message]:
        shown = _shown(self.content)
        if self.role == "assistant":
            calls = [block for block in self.content if isinstance(block, ToolCall)]
            yield Message(role="assistant", content=shown.text, tool_calls=calls)
        elif self.role == "user":
            yield from (results := [b for b in self.content if isinstance(b, Message)])
            if not (said := shown.message("user")).is_empty or not results:
                yield said


class _Tool(BaseModel):
    name: ToolName | None = None
    description: str | None = None
    input_schema: dict[str, Any] | None = None
    """A tool without a schema is a provider's built-in tool, and is ignored."""


class _Choice(BaseModel):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None


class _Format(BaseModel):
    shape: dict[str, Any] = Field(alias="schema")


class _Output(BaseModel):
    format: _Format | None = None


class _Thinking(BaseModel):
    type: str


class MessagesRequest(BaseModel):
    model: str
    messages: list[_Message] = Field(min_length=1)
    system: Blocks = []
    tools: list[_Tool] | None = Field(default=None, max_length=MAX_CLIENT_TOOLS)
    tool_choice: _Choice | None = None
    output_config: _Output | None = None
    thinking: _Thinking | None = None
    stream: StrictBool | None = None
    max_tokens: PositiveInt | None = None
    stop_sequences: Stops | None = None

    @property
    def bounds(self) -> TextBounds:
        return TextBounds(self.max_tokens, self.stop_sequences or ())

    @property
    def wants_thinking(self) -> bool:
        return self.thinking is not None and self.thinking.type != "disabled"

    def conversation(self) -> list[Message]:
        return [ours for message in self.messages for ours in message.ours()]

    def asks(self) -> ChatOptions:
        system = [self.system, *(m.content for m in self.messages if m.role == "system")]
        choice = self.tool_choice or _Choice()
        format = self.output_config and self.output_config.format
        tools = [
            client_tool(tool.name, tool.description, tool.input_schema)
            for tool in self.tools or []
            if tool.name and tool.input_schema is not None and choice.type != "none"
        ]
        return ChatOptions(
            system="\n\n".join(filter(None, (_shown(blocks).text for blocks in system))),
            tools=tools,
            must_call=forced(tools, choice.name) if choice.type in ("any", "tool") else [],
            answer_schema=checked_schema("The schema in output_config", format.shape)
            if format
            else None,
        )
