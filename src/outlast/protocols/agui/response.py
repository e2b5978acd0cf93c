"""The stream of one AG-UI run. It ends when the Outlast run ends or needs a person."""

import contextlib
from collections.abc import AsyncGenerator, Sequence

from ag_ui import core as ag

from outlast.chat.admission import AcceptedRun
from outlast.chat.replies import RunFollower, require_success
from outlast.chat.session_view import SessionView
from outlast.core.errors import OutlastError
from outlast.core.messages import Message
from outlast.engine.store import stop_conditions
from outlast.protocols.agui.interrupts import interrupt
from outlast.protocols.agui.translation import Translation
from outlast.protocols.http import frame


async def frames(
    thread: SessionView, given: ag.RunAgentInput, accepted: AcceptedRun
) -> AsyncGenerator[bytes]:
    translation = Translation(given.messages, accepted, thread.credential)
    yield _frame(ag.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id))
    try:
        async with contextlib.aclosing(_events(thread, given, accepted, translation)) as events:
            async for event in events:
                yield _frame(event)
    except OutlastError as error:
        for event in (
            *translation.close(),
            ag.RunErrorEvent(message=error.message, code=error.code),
        ):
            yield _frame(event)


async def only_snapshots(thread: SessionView, given: ag.RunAgentInput) -> AsyncGenerator[bytes]:
    """Stream only snapshots, for a thread that has no run yet: a new thread or a fork."""
    yield _frame(ag.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id))
    for snapshot in await _snapshots(thread, given):
        yield _frame(snapshot)
    yield _frame(ag.RunFinishedEvent(thread_id=given.thread_id, run_id=given.run_id))


async def _snapshots(thread: SessionView, given: ag.RunAgentInput) -> list[ag.BaseEvent]:
    messages = _for_client(await thread.messages(), given.messages)
    return [
        ag.StateSnapshotEvent(snapshot=await thread.state()),
        ag.MessagesSnapshotEvent(messages=messages),
    ]


async def _events(
    thread: SessionView, given: ag.RunAgentInput, accepted: AcceptedRun, translation: Translation
) -> AsyncGenerator[ag.BaseEvent]:
    yield ag.StateSnapshotEvent(snapshot=await thread.state())
    follower = RunFollower(thread.engine, accepted.run)
    while True:
        async with contextlib.aclosing(follower.until(stop_conditions.needs_person)) as events:
            async for event in events:
                for translated in translation.of(event):
                    yield translated
        run = await follower.stopped()
        shown = [] if run else [*map(thread.credential.view_of, await thread.waits())]
        interrupts = [interrupt(wait, translation.subagents) for wait in shown]
        if run or interrupts:
            break
    for closing in translation.close(suspended=run is None):
        yield closing
    # Subagents change the state in streams of their own, and a client may have missed messages.
    for snapshot in await _snapshots(thread, given):
        yield snapshot
    finished = ag.RunFinishedEvent(thread_id=given.thread_id, run_id=given.run_id)
    if run is None:
        await thread.note_shown(shown)
        finished.outcome = ag.RunFinishedInterruptOutcome(interrupts=interrupts)
    elif run.status == "cancelled":
        finished.outcome = ag.RunFinishedCancelledOutcome()
    else:
        require_success(run)
        tokens = await thread.tokens(run.id)
        finished.outcome = ag.RunFinishedSuccessOutcome(
            pending_tool_call_ids=translation.owed or None
        )
        finished.result = None if isinstance(run.output, str) else run.output
        finished.usage = [ag.TokenUsage(input_tokens=tokens.input, output_tokens=tokens.output)]
    yield finished


def _for_client(stored: Sequence[Message], sent: Sequence[ag.Message]) -> list[ag.Message]:
    """Build the messages of a snapshot.

    The client drops any message that a snapshot lacks, so include those that only the client has.
    """
    theirs = {m.id: m for m in sent if m.role in ("system", "developer", "user")}
    shown = [theirs.pop(m.shown_id) if m.shown_id in theirs else _spelled(m) for m in stored]
    rest = theirs.values()
    return [*(m for m in rest if m.role != "user"), *shown, *(m for m in rest if m.role == "user")]


def _spelled(message: Message) -> ag.Message:
    id, text = message.shown_id, message.text
    if message.role == "tool":
        error = text if message.is_error else None
        return ag.ToolMessage(
            id=id, tool_call_id=message.tool_call_id or "", content=text, error=error
        )
    if message.role == "user":
        text = message.text_with_file_names
        images = [ag.ImagePart(source=ag.UrlSource(value=url)) for url in message.images]
        return ag.UserMessage(id=id, content=[ag.TextPart(text=text), *images] if images else text)
    calls = [
        ag.ToolCall(id=c.id, function=ag.FunctionCall(name=c.name, arguments=c.arguments or "{}"))
        for c in message.tool_calls
    ]
    return ag.AssistantMessage(id=id, content=text or None, tool_calls=calls or None)


def _frame(event: ag.BaseEvent) -> bytes:
    # The AG-UI package's encoder cannot encode every string that a tool may return, so use ours.
    return frame(event.model_dump(by_alias=True))
