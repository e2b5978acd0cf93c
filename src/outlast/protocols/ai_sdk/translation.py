"""Converts Outlast events to the chunks of a UI message stream."""

from collections.abc import Collection, Iterator, Sequence

from outlast.agents.notices import sole_question
from outlast.core import events
from outlast.core.credentials import Credential
from outlast.core.messages import Message, ToolCall
from outlast.core.runs import Wait
from outlast.protocols.ai_sdk.parts import Chunk, call_of, result_of, sources_of

Chunks = Iterator[Chunk]


class Translation:
    """Each turn is a step of one UI message."""

    def __init__(self, credential: Credential, denied: Collection[str | None]) -> None:
        self._credential, self._denied = credential, denied
        self.calls: set[str | None] = set()
        """Those that the UI message has. The client fails on a result for any other."""
        self.owed: list[ToolCall] = []
        """The calls to the client's tools. It gets them last, because it acts on them at once."""
        self._turn: str | None = None
        self._open: str | None = None
        self._streamed: set[str] = set()

    def of(self, event: events.Event) -> Chunks:
        match event:
            case events.Text() | events.Reasoning():
                yield from self._write(event.message_id, event.type, event.delta)
            case events.TurnRestarted() if event.message_id == self._turn:
                self._open, self._streamed = None, set()
                yield {"type": "reset-step"}
            case events.MessageAdded() | events.ToolReturned():
                yield from self.of_message(self._credential.reading(event.message))
            case events.WaitOpened() | events.WaitClosed() if event.wait.kind != "child":
                wait = self._credential.view_of(event.wait)
                title = wait.title if self._credential.staff or wait.kind != "hook" else "Waiting"
                shown = {"kind": wait.kind, "title": title, "status": wait.status}
                yield {"type": "data-wait", "id": wait.id, "data": shown}

    def of_message(self, message: Message) -> Chunks:
        if message.role == "assistant":
            yield from self._said(message)
        elif answered := [call for call in self.owed if call.id == message.tool_call_id]:
            # Shown as ours at first, or the page would run its tool again.
            self.owed.remove(answered[0])
            yield self._called(answered[0]) | {"providerExecuted": True}
            yield from (chunk | {"providerExecuted": False} for chunk in self._returned(message))
        elif message.role == "tool":
            yield from self._returned(message)

    def hand_over(self) -> Chunks:
        owed, self.owed = self.owed, []
        yield from map(self._called, owed)

    def asking(self, waits: Sequence[Wait]) -> Chunks:
        """A question is text, which the next message answers. Anything else is an approval."""
        if question := sole_question(waits):
            options = f" ({' / '.join(question['options'])})" if question["options"] else ""
            yield from self._write(waits[0].id, "text", question["question"] + options)
            return
        for wait in (each for each in waits if each.kind != "question"):
            call_id = wait.token if wait.is_gate and wait.token in self.calls else wait.id
            if call_id == wait.id:  # A handler or a subagent has asked.
                name = wait.topic if wait.is_gate else wait.kind
                given = {"toolCallId": call_id, "toolName": name, "input": wait.payload or {}}
                yield {
                    "type": "tool-input-available",
                    "providerExecuted": True,
                    "title": wait.title,
                    **given,
                }
            yield {"type": "tool-approval-request", "approvalId": wait.id, "toolCallId": call_id}

    def end_step(self) -> Chunks:
        yield from self._stop_writing()
        if self._turn:
            self._turn = None
            yield {"type": "finish-step"}

    def _said(self, message: Message) -> Chunks:
        yield from self._begin_step(message.id)
        for kind, text in (("reasoning", message.reasoning_content), ("text", message.text)):
            if text and kind not in self._streamed:
                yield from self._write(message.id, kind, text)
        yield from self._stop_writing()
        yield from sources_of(message)
        self.owed = [call for call in message.tool_calls if call.for_client]
        yield from (self._called(call) for call in message.tool_calls if not call.for_client)

    def _called(self, call: ToolCall) -> Chunk:
        self.calls.add(call.id)
        return {"type": "tool-input-available", "toolName": call.name, **call_of(call)}

    def _returned(self, message: Message) -> Chunks:
        if (id := message.tool_call_id) in self._denied:
            yield {"type": "tool-output-denied", "toolCallId": id}
        elif id in self.calls:
            kind = "error" if "errorText" in (result := result_of(message)) else "available"
            yield {"type": f"tool-output-{kind}", "toolCallId": id, **result}

    def _begin_step(self, turn: str) -> Chunks:
        if turn != self._turn:
            yield from self.end_step()
            self._turn, self._streamed = turn, set()
            yield {"type": "start-step"}

    def _write(self, turn: str, kind: str, delta: str) -> Chunks:
        yield from self._begin_step(turn)
        if kind != self._open:
            yield from self._stop_writing()
            self._open = kind
            self._streamed.add(kind)
            yield {"type": f"{kind}-start", "id": turn}
        yield {"type": f"{kind}-delta", "id": turn, "delta": delta}

    def _stop_writing(self) -> Chunks:
        if kind := self._open:
            self._open = None
            yield {"type": f"{kind}-end", "id": self._turn}
