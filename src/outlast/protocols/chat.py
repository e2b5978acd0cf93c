"""What the chat protocols share: headers, message content, and the request and reply cycle."""

import contextlib
import re
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field
from starlette.requests import Request
from starlette.responses import Response

from outlast.agents.records import ChatOptions
from outlast.chat.admission import AcceptedRun, ChatRequest
from outlast.chat.replies import ReplyEnd, ReplyParts, TextDelta, reply
from outlast.chat.side_requests import side_reply
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.files import File, sent_files
from outlast.core.ids import new_id
from outlast.core.messages import Message, ToolSpec
from outlast.protocols.http import (
    JsonResponse,
    M,
    credential_of,
    environment_of,
    event_stream,
    failure,
    json_body,
    parsed,
    unless_disconnected,
)
from outlast.protocols.text_bounds import MAX_STOP_LENGTH, MAX_STOPS, TextBounds
from outlast.runtime.runtime import Runtime

MAX_HOLD = 3_600
RUN_HEADER = "x-outlast-run"


def checked_tool_name(name: str) -> str:
    if not re.fullmatch(r"[\w.:-]{1,128}", name, re.ASCII):
        raise ValueError("a tool's name must be 1 to 128 letters, digits and any of '_.:-'")
    return name


ToolName = Annotated[str, AfterValidator(checked_tool_name)]
Stop = Annotated[str, Field(max_length=MAX_STOP_LENGTH)]
Stops = Annotated[list[Stop], Field(max_length=MAX_STOPS)]


class Content(NamedTuple):
    """The text, images and files of one message."""

    text: str = ""
    images: Sequence[str] = ()
    files: Sequence[File] = ()

    @classmethod
    def joined(cls, parts: Iterable["Content"]) -> "Content":
        parts = list(parts)
        text = "\n".join(part.text for part in parts if part.text)
        images = [url for part in parts for url in part.images]
        return cls(text, images, [file for part in parts for file in part.files])

    def message(self, role: Literal["user", "assistant", "tool"], **fields: Any) -> Message:
        files = [] if role == "assistant" else sent_files(self.files)
        fields = {"content": self.text, "images": [*self.images], "files": files, **fields}
        return Message(role=role, **fields)


def with_images_shown(messages: Iterable[Message]) -> list[Message]:
    """Move the images of tool results into user messages that follow the results.

    Providers accept images only from the user.
    """
    shown: list[Message] = []
    carried: list[Message] = []
    for message in messages:
        if message.role != "tool":
            shown += carried
            carried = []
        elif message.images:
            id = message.client_id and f"{message.client_id}-images"
            carried.append(Message(role="user", images=message.images, client_id=id))
        shown.append(
            message if message.role == "user" else message.model_copy(update={"images": []})
        )
    return shown + carried


def client_tool(name: str, description: str | None, parameters: Json) -> ToolSpec:
    schema = parameters or {"type": "object", "properties": {}}
    return ToolSpec(name=name, description=description or "", parameters=schema)


def forced(tools: Sequence[ToolSpec], name: str | None) -> list[str]:
    """Return the tools that the first turn must choose from: `name`, or all the client's tools."""
    names = [tool.name for tool in tools]
    if name is not None and name not in names:
        raise OutlastError(
            "request_invalid", f"tool_choice names {name!r:.200}, which is not in tools."
        )
    return names if name is None else [name]


async def chat_body(request: Request, model: type[M]) -> M:
    body, limit = await json_body(request, if_empty={}), environment_of(request).max_messages
    messages = body.get("messages", body.get("input")) if isinstance(body, dict) else None
    if isinstance(messages, list) and len(messages) > limit:
        raise OutlastError("request_invalid", f"A request may have {limit:,} messages at most.")
    return parsed(body, model)


def listed_agents(runtime: Runtime, request: Request) -> list[str]:
    return runtime.workspace.agents_for(credential_of(request))


def require_agent(runtime: Runtime, request: Request, name: str) -> str:
    listed = listed_agents(runtime, request)
    if name not in (runtime.workspace.agents if credential_of(request).is_operator else listed):
        known = ", ".join(listed) or "none"
        raise OutlastError("agent_not_found", f"There is no agent {name[:200]!r}. Known: {known}.")
    return name


def chat_request(
    request: Request, agent: str, messages: Sequence[Message], asks: ChatOptions
) -> ChatRequest:
    header, credential = request.headers.get, credential_of(request)
    session = header("x-outlast-session") or header("x-openwebui-chat-id")
    return ChatRequest(
        sees_only_replies=True,
        agent=agent,
        messages=with_images_shown(messages),
        asks=asks,
        credential=credential,
        session=credential.session_id(session) if session else None,
        idempotency_key=header("idempotency-key") or None,
        is_retry=header("x-stainless-retry-count", "0") != "0",
    )


@dataclass(frozen=True)
class Exchange:
    """One chat request's reply, which a protocol sends whole or as a stream."""

    id: str
    agent: str
    began_at: datetime
    reply: ReplyParts
    headers: dict[str, str]
    request: Request
    after: int = 0
    """The `seq` of the run's event after which the reply starts."""

    @classmethod
    async def begin(
        cls,
        runtime: Runtime,
        request: Request,
        chat: ChatRequest,
        bounds: TextBounds,
        *,
        live: bool,
        hold: float | None = None,
    ) -> "Exchange":
        engine, hold = runtime.engine, hold or _hold(request)
        program = runtime.chat.program(require_agent(runtime, request, chat.agent))
        if request.headers.get("x-openwebui-task"):
            return cls(
                new_id("side"),
                chat.agent,
                engine.context.clock.now(),
                bounds.applied(side_reply(program, chat)),
                {},
                request,
            )
        accepted, is_keyed = await runtime.chat.send(chat), chat.idempotency_key is not None
        parts = bounds.applied(reply(engine, accepted, chat.credential, live=live, hold=hold))
        return cls.of(runtime, request, accepted, parts, live=live, may_be_retried=not is_keyed)

    @classmethod
    def of(
        cls,
        runtime: Runtime,
        request: Request,
        accepted: AcceptedRun,
        parts: ReplyParts,
        *,
        live: bool = False,
        may_be_retried: bool = False,
    ) -> "Exchange":
        async def noted() -> ReplyParts:
            async with contextlib.aclosing(parts):
                async for part in parts:
                    # A stream needs no check: it is cancelled when its client disconnects.
                    if isinstance(part, ReplyEnd) and (live or not await request.is_disconnected()):
                        await runtime.chat.note_shown(part.waits)
                        if may_be_retried:
                            await runtime.chat.note_delivered(accepted)
                    yield part

        run, headers = accepted.run, {RUN_HEADER: accepted.run.id}
        return cls(run.id, run.name, run.created_at, noted(), headers, request, accepted.after)

    def streamed(self, frames: AsyncGenerator[bytes]) -> Response:
        return event_stream(frames, self.headers)

    async def whole(
        self,
        spelled: Callable[["Exchange", str, str, ReplyEnd], Json],
        failed: Callable[[OutlastError], Response],
    ) -> Response:
        """Wait for the whole reply. `spelled` formats it from the reasoning and the text."""

        async def every_part() -> list[TextDelta | ReplyEnd]:
            return [part async for part in self.reply]

        try:
            *pieces, ending = await unless_disconnected(self.request, every_part())
        except OutlastError as error:
            response = failed(error)
            if self.headers:  # A retry of the request would only join the run that has failed.
                response.headers.update({**self.headers, "x-should-retry": "false"})
            return response
        assert isinstance(ending, ReplyEnd)
        reasoning, text = (
            "".join(p.text for p in pieces if isinstance(p, TextDelta) and p.is_reasoning == wanted)
            for wanted in (True, False)
        )
        return JsonResponse(spelled(self, reasoning, text, ending), headers=self.headers)


def refusal(error: OutlastError, body: Json) -> Response:
    return failure(error, body, {} if error.transient else {"x-should-retry": "false"})


def _hold(request: Request) -> float:
    given = request.headers.get("x-outlast-hold", "0")
    try:
        if 0 <= (hold := float(given)) <= MAX_HOLD:
            return hold
    except ValueError:
        pass
    problem = f"x-outlast-hold must be from 0 to {MAX_HOLD} seconds, not {given[:50]!r}."
    raise OutlastError("request_invalid", problem)
