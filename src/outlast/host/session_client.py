"""What a host can do with a session, whether it runs in a child process or on a server."""

import asyncio
import base64
import inspect
import logging
import os
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import Any, Generic, TypeVar

from outlast.core.codec import dumps, loads
from outlast.core.errors import OutlastError
from outlast.core.files import File
from outlast.core.host_protocol import commands
from outlast.core.host_protocol import events as host_events
from outlast.core.host_protocol.commands import ApprovalDecision

T = TypeVar("T")

Verdict = bool | ApprovalDecision | Mapping[str, Any]
OnApproval = Callable[[host_events.ApprovalRequest], Verdict | Awaitable[Verdict]]
OnQuestion = Callable[[host_events.QuestionRequest], Any]

MAX_UNREAD = 100_000

log = logging.getLogger("outlast.host")


async def called(callback: Callable[..., T | Awaitable[T]], *arguments: object) -> T:
    result = callback(*arguments)
    return await result if inspect.isawaitable(result) else result


class _Mailbox(Generic[T]):
    """A queue that can be ended with an error. Readers get the remaining items first."""

    def __init__(self) -> None:
        self._items, self._stirred = deque[T](maxlen=MAX_UNREAD), asyncio.Event()
        self._error: OutlastError | None = None

    def put(self, item: T) -> None:
        self._items.append(item)
        self._stirred.set()

    def end(self, error: OutlastError) -> None:
        self._error = error
        self._stirred.set()

    async def get(self) -> T:
        while not self._items:
            if self._error:
                raise self._error
            self._stirred.clear()
            await self._stirred.wait()
        return self._items.popleft()


class SessionClient(ABC):
    """The methods that `AgentSession` and `AttachedSession` share."""

    session_id: str

    def __init__(
        self,
        on_approval: OnApproval | None,
        on_question: OnQuestion | None,
        on_elicitation: OnQuestion | None,
    ) -> None:
        self._on_approval, self._on_question = on_approval, on_question
        self._on_elicitation = on_elicitation
        self._events, self._results = (
            _Mailbox[host_events.AgentEvent](),
            _Mailbox[host_events.Result](),
        )
        self._listeners = defaultdict[str, list[Callable[[Any], object]]](list)
        self._bindings: dict[str, Any] = {}
        self._called_back: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_closing = False

    def on(self, type: str, listener: Callable[[Any], object]) -> None:
        """Call a listener for each event of a type.

        Args:
            type: An event's `type`, or `text` or `thinking` for pieces of the reply as strings.
            listener: A sync or async function that takes the event or the string.
        """
        self._listeners[type].append(listener)

    async def __aiter__(self) -> AsyncIterator[host_events.AgentEvent]:
        """Yield each event once, from the first. A later loop continues where the last stopped."""
        try:
            while True:
                yield await self._events.get()
        except OutlastError:
            if not self._is_closing:
                raise

    async def send(
        self,
        text: str,
        *,
        images: Sequence[str] = (),
        files: Sequence[File | str | os.PathLike[str]] = (),
        steer: bool = False,
    ) -> None:
        """Queue a message. Each message gets one result from `next_result`.

        Args:
            images: Their URLs.
            files: Files to attach, each a `File` or a path.
            steer: If the agent is at work, give it the message before its next model call.
        """
        read = (file if isinstance(file, File) else File.read(file) for file in files)
        sent = [
            commands.SentFile(name=f.name, data=base64.b64encode(f.data).decode()) for f in read
        ]
        await self._command(commands.Send(text=text, images=[*images], files=sent, steer=steer))

    async def next_result(self) -> host_events.Result:
        """Wait for the next result, which says how the run for a message ended."""
        return await self._results.get()

    async def interrupt(self) -> None:
        """Cancel the current run. The session stays usable."""
        await self._command(commands.Control(type="interrupt"))

    async def respond_approval(self, id: str, decision: Verdict) -> None:
        """Approve or decline a tool call.

        Args:
            id: The `id` of the `ApprovalRequest`.
            decision: True to approve once, False to decline, or an `ApprovalDecision`.
        """
        given, binding = ApprovalDecision.of(decision), self._bindings.get(id)
        await self._command(
            commands.Approve(id=id, approve=given.approves, decision=given, binding=binding)
        )

    async def answer_question(self, id: str, answer: object) -> None:
        """Answer a question.

        Args:
            id: The `id` of the `QuestionRequest`.
            answer: The answer, or None to decline. For an MCP server's form, give a dict that
                matches the request's `requestedSchema`.
        """
        await self._command(commands.Answer(id=id, answer=answer, binding=self._bindings.get(id)))

    @abstractmethod
    async def _command(self, command: commands.Command) -> None: ...

    def _receive(self, event: host_events.AgentEvent) -> None:
        self._events.put(event)
        match event:
            case host_events.Result():
                self._results.put(event)
            case host_events.ApprovalRequest() | host_events.QuestionRequest():
                self._bindings[event.id] = event.binding
                self._in_background(self._respond(event))
            case host_events.ApprovalResolved() | host_events.QuestionResolved():
                self._bindings.pop(event.id, None)
                self._called_back.discard(event.id)
            case host_events.QuestionResponseRejected() if event.id in self._called_back:
                log.error("The callback's answer is refused, so it is declined: %s", event.reason)
                self._called_back.remove(event.id)
                self._in_background(self.answer_question(event.id, None))
            case host_events.StreamEvent():
                self._tell(*(("text", event.text) if event.text else ("thinking", event.thinking)))
        self._tell(event.type, event)

    def _tell(self, type: str, what: object) -> None:
        for listener in self._listeners.get(type, ()):
            try:
                if inspect.iscoroutine(result := listener(what)):
                    self._in_background(result)
            except Exception:
                log.exception("A listener of %r failed.", type)

    async def _respond(
        self, request: host_events.ApprovalRequest | host_events.QuestionRequest
    ) -> None:
        """Without a callback, the request is left to whoever reads the events."""
        if isinstance(request, host_events.ApprovalRequest):
            if self._on_approval:
                await self.respond_approval(
                    request.id, await decision_of(self._on_approval, request)
                )
        elif callback := self._on_elicitation if request.is_elicitation else self._on_question:
            answer = await answer_of(callback, request)
            self._called_back.add(request.id)
            await self.answer_question(request.id, answer)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                log.error("A callback's work failed.", exc_info=error)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(done)

    def _end(self, error: OutlastError) -> None:
        self._events.end(error)
        self._results.end(error)
        for task in self._tasks:
            task.cancel()


async def decision_of(
    callback: Callable[[T], Verdict | Awaitable[Verdict]], request: T
) -> ApprovalDecision:
    try:
        return ApprovalDecision.of(await called(callback, request))
    except Exception:
        log.exception("The callback failed, so the approval is declined.")
        return ApprovalDecision(kind="decline", reason="The host could not ask.")


async def answer_of(callback: Callable[[T], object], request: T) -> object:
    try:
        return loads(dumps(await called(callback, request)))
    except Exception:
        log.exception("The callback failed, so the question is declined.")
        return None
