"""Translates a run's events into host events. Waits are handled in `relay.py`."""

import contextlib
from collections.abc import Iterator

from outlast.core import events as ours
from outlast.core.codec import Json, dumps, loads
from outlast.core.host_protocol import events as host_events
from outlast.core.ids import digest
from outlast.core.messages import Message, Tokens
from outlast.core.runs import RunError

Events = Iterator[host_events.AgentEvent]

MAX_ID = 160


class Translation:
    """Translates the events of one run and its children, and adds up their token usage."""

    def __init__(self, run_id: str) -> None:
        self._run_id, self._tokens, self._turns = run_id, Tokens(), 0
        self._streamed: set[str] = set()
        self._trouble = "The run has stopped."

    def of(self, event: ours.Event) -> Events:
        match event:
            case ours.Text():
                self._streamed.add(event.message_id)
                yield _delta("text", event.delta, event.message_id)
            case ours.Reasoning():
                yield _delta("thinking", event.delta, event.message_id)
            case ours.TurnRestarted():
                self._streamed.discard(event.message_id)
                yield note("stream_retry", message_id=event.message_id)
            case ours.MessageAdded(message=Message(source="summary")):
                yield note("compaction", stats={"compacted": True})
            case ours.MessageAdded(message=Message(role="assistant", source=None) as said):
                if said.text and said.id not in self._streamed:
                    yield _delta("text", said.text, said.id)
            case ours.ToolCalled(call=call):
                yield host_events.ToolUse(
                    id=call_id(call.id), tool=_name(call.name), args=_args(call.arguments)
                )
            case ours.ToolReturned(message=told):
                outcome: Json = {"error" if told.is_error else "result": told.content}
                id = call_id(told.tool_call_id or "")
                yield host_events.ToolResult(
                    id=id, tool=_name(event.name), is_error=told.is_error, **outcome
                )
            case ours.CommandOutput():
                yield note("raw", subtype=event.type, text=event.delta)
            case ours.Checkpointed():
                yield host_events.CheckpointTaken(id=event.id, tool=event.tool)
            case ours.StateChanged(key="todos", value=list(todos)):
                yield note("plan_update", items=todos)
            case ours.Usage(cost=cost):
                self._tokens, self._turns = self._tokens + cost.tokens, self._turns + 1
                yield host_events.TokenUsage(usage=_usage(cost.tokens))
            case ours.Notice(level="error"):
                self._trouble = event.message

    def of_child(self, id: str, parent_id: str, event: ours.Event) -> Events:
        match event:
            case ours.ToolCalled():
                yield subagent(
                    "progress", id, parent_id, event_type="tool_use", tool=_name(event.call.name)
                )
            case ours.ToolReturned():
                yield subagent(
                    "progress", id, parent_id, event_type="tool_result", tool=_name(event.name)
                )
            case ours.Checkpointed() | ours.Usage():
                yield from self.of(event)

    def ending(self, end: ours.RunEnded | None) -> Events:
        """Yield the final events, with the result last. `end` is None for a blocked run."""
        spent: Json = {"usage": _usage(self._tokens), "num_turns": self._turns}
        if end and end.status == "completed":
            text = end.output if isinstance(end.output, str) else dumps(end.output)
            text = "" if end.output is None else text
            yield host_events.Result(subtype="success", is_error=False, result=text, **spent)
        elif end and end.status == "cancelled":
            yield host_events.Result(
                subtype="interrupted", is_error=False, interrupted=True, **spent
            )
        else:
            error = (end and end.error) or RunError(code="run_blocked", message=self._trouble)
            subtype = "error"
            if error.code == "turn_limit_exceeded":
                subtype = "error_max_turns"
                yield note("iteration_budget_exhausted")
            elif error.code in (
                "cost_limit_exceeded",
                "token_limit_exceeded",
                "time_limit_exceeded",
            ):
                subtype = "error_max_budget"
                yield note("cost_budget_exhausted")
            yield failure(error.code, error.summary, subtype, **spent)


def failure(code: str, message: str, subtype: str = "error", **more: Json) -> host_events.Result:
    return host_events.Result(
        subtype=subtype, is_error=True, error=message[:4_096], code=code, **more
    )


def note(type: Json, **members: Json) -> host_events.Note:
    return host_events.Note(type=type, **members)


def subagent(phase: str, id: str, parent_id: str, **members: Json) -> host_events.SubagentEvent:
    given = {"type": f"subagent_{phase}", "subagent_id": id, "parent_id": parent_id}
    return host_events.SubagentEvent.model_validate({"schema_version": 1, **given, **members})


def call_id(id: str) -> str:
    return id if 0 < len(id) <= MAX_ID else digest(id)


def _delta(kind: str, text: str, message_id: str) -> host_events.StreamEvent:
    delta = {"type": f"{kind}_delta", kind: text}
    return host_events.StreamEvent(
        event={"type": "content_block_delta", "delta": delta, "message_id": message_id}
    )


def _name(given: str) -> str:
    """Limit a tool's name, because a model may write an empty or very long name."""
    return given[:256] or "?"


def _args(text: str) -> dict[str, Json]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(parsed := loads(text), dict):
            return parsed
    return {}


def _usage(tokens: Tokens) -> dict[str, int]:
    return {"input_tokens": tokens.input, "output_tokens": tokens.output}
