"""Converts what `useChat` sends to a chat request."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool
from pydantic.alias_generators import to_camel

from outlast.agents.records import MAX_CLIENT_TOOLS, ChatOptions
from outlast.agents.transcript import as_text
from outlast.chat.admission import ChatRequest
from outlast.chat.session_view import SessionView
from outlast.core.errors import OutlastError
from outlast.core.files import File
from outlast.core.ids import checked_label
from outlast.core.messages import Message
from outlast.protocols.chat import Content, ToolName, client_tool

REPLY = "reply-"
"""How the id of our messages begins. The rest is the id of the user's message that they answer."""

Id = Annotated[str, AfterValidator(lambda id: checked_label("An id", id, "request_invalid"))]


class _Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)


class Approval(_Camel):
    id: str
    approved: StrictBool | None = None
    reason: str | None = None


class Part(_Camel):
    """Only the fields of its type are set."""

    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    data: Any = None
    tool_call_id: Id | None = None
    state: str | None = None
    provider_executed: bool | None = None
    output: Any = None
    error_text: str | None = None
    approval: Approval | None = None

    def content(self) -> Content:
        if self.type != "file":
            return Content(self.text if self.type == "text" else "")
        if self.media_type.startswith("image"):
            return Content(images=[self.url])
        if not self.url.startswith("data:"):
            problem = "A file that is not an image must be sent as a data: URL."
            raise OutlastError("request_invalid", problem)
        return Content(files=[File.from_base64(self.filename, self.url)])


class UIMessage(_Camel):
    id: Id
    role: Literal["system", "user", "assistant"]
    parts: list[Part]
    metadata: Any = None

    @property
    def content(self) -> Content:
        return Content.joined(part.content() for part in self.parts)

    @property
    def ends_with_question(self) -> bool:
        return bool(self.id.startswith(REPLY) and self.noted("question"))

    def noted(self, key: str) -> Any:
        return self.metadata.get(key) if isinstance(self.metadata, dict) else None


class _Tool(_Camel):
    description: str | None = None
    parameters: dict[str, Any] | None = None


class ChatBody(_Camel):
    id: Id
    messages: list[UIMessage] = Field(min_length=1)
    trigger: str = "submit-message"
    system: str | None = None
    tools: dict[ToolName, _Tool] = Field(default={}, max_length=MAX_CLIENT_TOOLS)

    @property
    def decided(self) -> list[Part]:
        """The parts whose approval the person has answered since the last request."""
        parts = (part for message in self.messages for part in message.parts)
        return [part for part in parts if part.state == "approval-responded" and part.approval]

    def chat_request(self, session: SessionView) -> ChatRequest:
        system = [self.system, *(m.content.text for m in self.messages if m.role == "system")]
        tools = [client_tool(name, **dict(tool)) for name, tool in self.tools.items()]
        request = ChatRequest(
            sees_only_replies=True,
            agent=session.agent,
            credential=session.credential,
            messages=[*self._conversation()],
            asks=ChatOptions(system="\n\n".join(filter(None, system)), tools=tools),
            session=session.session,
            has_ids=True,
            is_resume=self.trigger != "regenerate-message",
        )
        # An answer's id is not stored, so only a key shows that it has been sent before.
        is_answer = self.messages[1:] and self.messages[-2].ends_with_question
        return replace(request, idempotency_key=request.digest) if is_answer else request

    def _conversation(self) -> Iterator[Message]:
        """The session has our own replies, and the answers to their questions."""
        for before, message in zip([None, *self.messages], self.messages, strict=False):
            was_answer = before and before.ends_with_question and message is not self.messages[-1]
            if message.id.startswith(REPLY):
                yield from _results_in(message)
            elif message.role == "assistant" or (message.role == "user" and not was_answer):
                role: Literal["user", "assistant"] = (
                    "user" if message.role == "user" else "assistant"
                )
                yield message.content.message(role, client_id=message.id)


def _results_in(reply: UIMessage) -> Iterator[Message]:
    for part in reply.parts:
        is_error = part.state == "output-error"
        if (is_error or part.state == "output-available") and not part.provider_executed:
            yield Message(
                role="tool",
                client_id=f"result-{part.tool_call_id}",
                tool_call_id=part.tool_call_id,
                content=part.error_text or "" if is_error else as_text(part.output),
                is_error=is_error,
            )
