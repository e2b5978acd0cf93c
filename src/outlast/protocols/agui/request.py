"""Converts an AG-UI run's input to a chat request."""

import dataclasses
from collections.abc import Iterator
from typing import Self

from ag_ui import core as ag
from pydantic import model_validator

from outlast.agents.records import MAX_CLIENT_TOOLS, ChatOptions
from outlast.chat.admission import ChatRequest
from outlast.chat.session_view import SessionView
from outlast.core.errors import OutlastError
from outlast.core.files import File
from outlast.core.ids import checked_label, digest
from outlast.core.messages import Message, ToolCall
from outlast.protocols.chat import Content, checked_tool_name, client_tool, with_images_shown


class RunInput(ag.RunAgentInput):
    """AG-UI's run input, checked against Outlast's limits."""

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if len(self.tools or []) > MAX_CLIENT_TOOLS:
            raise ValueError(f"it may have {MAX_CLIENT_TOOLS} tools at most")
        for tool in self.tools or []:
            checked_tool_name(tool.name)
        for message in self.messages:
            checked_label("A message's id", message.id, "request_invalid")
        checked_label("threadId", self.thread_id, "request_invalid")
        return self


def chat_request(thread: SessionView, given: RunInput) -> ChatRequest:
    system = [m.content for m in given.messages if m.role == "system" or m.role == "developer"]
    context = [f"{item.description}:\n{item.value}" for item in given.context or []]
    tools = [
        client_tool(tool.name, tool.description, tool.parameters) for tool in given.tools or []
    ]
    request = ChatRequest(
        sees_only_replies=True,
        agent=thread.agent,
        credential=thread.credential,
        messages=with_images_shown(_conversation(given)),
        asks=ChatOptions(system="\n\n".join(system + context), tools=tools),
        session=thread.session,
        state=given.state if isinstance(given.state, dict) else {},
        has_ids=True,
        is_resume=bool(given.resume),
    )
    # The key includes the request's digest, because a client that reconnects sends more history.
    return dataclasses.replace(request, idempotency_key=digest(given.run_id, request.digest))


def _conversation(given: RunInput) -> Iterator[Message]:
    for m in given.messages:
        if isinstance(m, ag.UserMessage):
            yield _content(m.content).message("user", client_id=m.id)
        elif isinstance(m, ag.AssistantMessage):
            calls = [
                ToolCall(id=c.id, name=c.function.name, arguments=c.function.arguments)
                for c in m.tool_calls or []
            ]
            yield Message(
                role="assistant", client_id=m.id, content=m.content or "", tool_calls=calls
            )
        elif isinstance(m, ag.ToolMessage):
            result = _content(m.content)
            yield result.message(
                "tool",
                client_id=m.id,
                tool_call_id=m.tool_call_id,
                content="\n".join(dict.fromkeys(filter(None, (result.text, m.error)))),
                is_error=bool(m.error),
            )


def _content(given: object) -> Content:
    match given:
        case str(text) | ag.TextPart(text=text):
            return Content(text)
        case list(parts):
            return Content.joined(map(_content, parts))
        case ag.ImagePart(source=ag.UrlSource(value=url)):
            return Content(images=[url])
        case ag.ImagePart(source=ag.DataSource(value=data, mime_type=kind)):
            return Content(images=[f"data:{kind};base64,{data}"])
        case (
            ag.DocumentPart(source=ag.DataSource(value=data), metadata=about)
            | ag.AudioPart(source=ag.DataSource(value=data), metadata=about)
            | ag.VideoPart(source=ag.DataSource(value=data), metadata=about)
        ):
            name = about.get("filename") or about.get("name") if isinstance(about, dict) else None
            return Content(files=[File.from_base64(str(name or ""), data)])
    kind = getattr(given, "type", "one")
    problem = (
        f"A part must be text, an image by data or URL, or a file by data, and this {kind} is not."
    )
    raise OutlastError("request_invalid", problem)
