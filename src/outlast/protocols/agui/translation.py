"""Converts Outlast events to AG-UI events.

Whatever the client already has is left out, so any run can be replayed.
"""

from collections.abc import Iterator, Sequence

from ag_ui import core as ag

from outlast.chat.admission import AcceptedRun
from outlast.chat.replies import restarted
from outlast.core import events as ours
from outlast.core.credentials import Credential
from outlast.core.messages import Message

Events = Iterator[ag.BaseEvent]


class Translation:
    """Translates one run's events, and tracks the open messages and subagents."""

    def __init__(
        self, history: Sequence[ag.Message], accepted: AcceptedRun, credential: Credential
    ) -> None:
        self._accepted, self._credential = accepted, credential
        self._known = {message.id for message in history}
        self._answered = {m.tool_call_id for m in history if isinstance(m, ag.ToolMessage)}
        said = (m for m in history if isinstance(m, ag.AssistantMessage))
        self._calls = {call.id for message in said for call in message.tool_calls or []}
        self.owed: list[str] = []
        """The ids of the latest turn's calls to frontend tools that have no result yet."""
        self.subagents: list[str] = []
        self._text: str | None = None
        self._thought: str | None = None

    def of(self, event: ours.Event) -> Events:
        match event:
            case ours.Text() if event.message_id not in self._known:
                yield from self._write(event.message_id, event.delta)
            case ours.Reasoning() if event.message_id not in self._known:
                yield from self._think(f"{event.message_id}-reasoning-{event.attempt}", event.delta)
            case ours.TurnRestarted() if event.message_id == self._text:
                raise restarted(self._accepted.run.id)
            case ours.MessageAdded():
                yield from self._finish(event.message)
            case ours.ToolReturned(message=result) if result.id not in self._known:
                yield ag.ToolCallResultEvent(
                    message_id=result.id,
                    tool_call_id=result.tool_call_id or "",
                    content=self._credential.reading(result).content,
                    role="tool",
                )
            case ours.ChildStarted(kind="agent") if self._is_new(event):
                self.subagents.append(event.run_id)
                yield ag.SubagentStartedEvent(
                    subagent_run_id=event.run_id,
                    name=event.name,
                    parent_tool_call_id=event.tool_call_id,
                )
            case ours.ChildEnded() if event.run_id in self.subagents:
                self.subagents.remove(event.run_id)
                yield _ended(event)
            case ours.StateChanged() if event.seq > self._accepted.after:
                path = "/" + event.key.replace("~", "~0").replace("/", "~1")
                yield ag.StateDeltaEvent.model_validate(
                    {"delta": [{"op": "add", "path": path, "value": event.value}]}
                )

    def close(self, *, suspended: bool = False) -> Events:
        yield from self._stop_writing()
        while self.subagents:
            id = self.subagents.pop()
            if suspended:
                yield ag.SubagentFinishedEvent(
                    subagent_run_id=id, outcome=ag.SubagentFinishedSuspendedOutcome()
                )
            else:
                yield ag.SubagentErrorEvent(subagent_run_id=id, message="The run ended first.")

    def _is_new(self, child: ours.ChildStarted) -> bool:
        return child.run_id not in self.subagents and child.tool_call_id not in self._answered

    def _write(self, id: str, delta: str) -> Events:
        yield from self._stop_thinking()
        if id != self._text:
            yield from self._stop_writing()
            self._text = id
            yield ag.TextMessageStartEvent(message_id=id, role="assistant")
        yield ag.TextMessageContentEvent(message_id=id, delta=delta)

    def _think(self, id: str, delta: str) -> Events:
        if id != self._thought:
            yield from self._stop_thinking()
            self._thought = id
            yield ag.ReasoningStartEvent(message_id=id)
            yield ag.ReasoningMessageStartEvent(message_id=id, role="reasoning")
        yield ag.ReasoningMessageContentEvent(message_id=id, delta=delta)

    def _finish(self, message: Message) -> Events:
        if message.text and message.id != self._text and message.id not in self._known:
            yield from self._write(message.id, message.text)
        yield from self._stop_writing()
        if message.citations and message.id not in self._known:
            cited = [citation.model_dump(mode="json") for citation in message.citations]
            yield ag.CustomEvent(
                name="citations", value={"messageId": message.id, "citations": cited}
            )
        self.owed = [
            c.id for c in message.tool_calls if c.for_client and c.id not in self._answered
        ]
        for call in message.tool_calls:
            if call.id not in self._calls:
                self._calls.add(call.id)
                yield ag.ToolCallStartEvent(
                    tool_call_id=call.id, tool_call_name=call.name, parent_message_id=message.id
                )
                yield ag.ToolCallArgsEvent(tool_call_id=call.id, delta=call.arguments or "{}")
                yield ag.ToolCallEndEvent(tool_call_id=call.id)

    def _stop_thinking(self) -> Events:
        if id := self._thought:
            self._thought = None
            yield ag.ReasoningMessageEndEvent(message_id=id)
            yield ag.ReasoningEndEvent(message_id=id)

    def _stop_writing(self) -> Events:
        yield from self._stop_thinking()
        if id := self._text:
            self._text = None
            yield ag.TextMessageEndEvent(message_id=id)


def _ended(child: ours.ChildEnded) -> ag.BaseEvent:
    if child.status == "completed":
        outcome = ag.SubagentFinishedSuccessOutcome()
        return ag.SubagentFinishedEvent(subagent_run_id=child.run_id, outcome=outcome)
    return ag.SubagentErrorEvent(
        subagent_run_id=child.run_id, message=f"Its run has {child.status}."
    )
