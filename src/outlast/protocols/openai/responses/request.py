"""The fields of a request for a response that Outlast uses. Other fields are ignored."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    PositiveInt,
    StrictBool,
    model_validator,
)

from outlast.agents.notices import reference
from outlast.agents.records import MAX_CLIENT_TOOLS, ChatOptions
from outlast.core.codec import Json
from outlast.core.files import File
from outlast.core.messages import Message, ToolCall
from outlast.core.schemas import checked_schema
from outlast.protocols.chat import Content, ToolName, client_tool, forced
from outlast.protocols.openai.responses.ids import ResponseId


def _content(given: Json) -> Content:
    match given:
        case str(text) | {"type": "input_text" | "output_text" | "text", "text": str(text)}:
            return Content(text)
        case {"type": "refusal", "refusal": str(text)}:
            return Content(text)
        case list(parts) if all(isinstance(part, dict) for part in parts):
            return Content.joined(map(_content, parts))
        case {"type": "input_image", "image_url": str(url)}:
            return Content(images=[url])
        case {"type": "input_file", "file_data": str(data)}:
            return Content(files=[File.from_base64(str(given.get("filename") or ""), data)])
    raise ValueError(
        "it must be text, or a list of 'input_text', 'input_image' with its URL, and 'input_file' "
        "with its data"
    )


class _Item(BaseModel):
    """Only the fields of its type are set."""

    type: Literal["message", "function_call", "function_call_output", "reasoning", "item_reference"]
    id: str | None = None
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Annotated[Content, PlainValidator(_content)] = Content()
    call_id: str | None = None
    name: str | None = None
    arguments: str = ""
    output: Annotated[Content, PlainValidator(_content)] = Content()

    @model_validator(mode="before")
    @classmethod
    def _with_type(cls, given: Json) -> Json:
        if not isinstance(given, dict):
            return given
        kind = given.get("type") or ("message" if "role" in given else "item_reference")
        return {"type": kind} if kind == "reasoning" else given | {"type": kind}

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        needed = {
            "message": ["role"],
            "function_call": ["call_id", "name"],
            "function_call_output": ["call_id"],
            "item_reference": ["id"],
        }
        if lacking := [name for name in needed.get(self.type, ()) if not getattr(self, name)]:
            raise ValueError(f"a {self.type} needs its {lacking[0]}")
        return self

    @property
    def run_id(self) -> str | None:
        return ResponseId.parse(self.id or "").run_id if self.type == "item_reference" else None


class _Tool(BaseModel):
    type: str
    """Any but `function` is a provider's built-in tool, and is ignored."""
    name: ToolName | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Format(BaseModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    shape: dict[str, Any] = Field(default={}, alias="schema")


class _Text(BaseModel):
    format: _Format | None = None


def _as_items(given: Json) -> Json:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _as_id(given: Json) -> Json:
    return given.get("id") if isinstance(given, dict) else given


class ResponseRequest(BaseModel):
    model: str
    input: Annotated[list[_Item], BeforeValidator(_as_items)] = Field(min_length=1)
    instructions: str | None = None
    previous_response_id: str | None = None
    conversation: Annotated[str | None, BeforeValidator(_as_id)] = None
    tools: list[_Tool] | None = Field(default=None, max_length=MAX_CLIENT_TOOLS)
    tool_choice: Literal["none", "auto", "required"] | _Tool | None = None
    text: _Text | None = None
    stream: StrictBool | None = None
    background: StrictBool | None = None
    max_output_tokens: PositiveInt | None = None
    metadata: dict[str, str] | None = None

    def messages(self) -> list[Message]:
        """The items of one reply become one message."""
        joined: list[Message] = []
        for message in self._each_message():
            if joined and message.role == joined[-1].role == "assistant":
                last = joined.pop()
                text = "\n\n".join(filter(None, [last.content, message.content]))
                calls = [*last.tool_calls, *message.tool_calls]
                message = Message(role="assistant", content=text, tool_calls=calls)
            joined.append(message)
        return joined

    def _each_message(self) -> Iterator[Message]:
        for item in self.input:
            if run_id := item.run_id:
                yield reference(run_id)
            elif item.type == "function_call":
                call = ToolCall(
                    id=item.call_id or "", name=item.name or "", arguments=item.arguments
                )
                yield Message(role="assistant", tool_calls=[call])
            elif item.type == "function_call_output":
                yield item.output.message("tool", tool_call_id=item.call_id)
            elif item.role == "user" or item.role == "assistant":
                yield item.content.message(item.role)

    def asks(self) -> ChatOptions:
        system = [item.content.text for item in self.input if item.role in ("system", "developer")]
        offered = [] if self.tool_choice == "none" else self.tools or []
        tools = [
            client_tool(tool.name, tool.description, tool.parameters)
            for tool in offered
            if tool.type == "function" and tool.name
        ]
        chosen = self.tool_choice.name if isinstance(self.tool_choice, _Tool) else None
        shape, wanted = None, self.text.format if self.text else None
        if wanted and wanted.type != "text":
            shape = checked_schema("The schema in text.format", wanted.shape or {"type": "object"})
        return ChatOptions(
            system="\n\n".join(filter(None, [self.instructions, *system])),
            tools=tools,
            must_call=forced(tools, chosen) if chosen or self.tool_choice == "required" else [],
            answer_schema=shape,
        )
