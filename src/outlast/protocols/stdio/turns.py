"""One run as app server notifications. A line has at most 64 KiB, so long values are split."""

import asyncio
from collections.abc import Coroutine, Iterator
from datetime import UTC, datetime, timedelta

from pydantic import ValidationError

from outlast.core.codec import Json, dumps
from outlast.core.host_protocol import events as host_events
from outlast.core.host_protocol.commands import Answer, ApprovalDecision, Approve
from outlast.core.host_protocol.relay import Relay
from outlast.core.ids import digest
from outlast.core.runs import Run
from outlast.editor.sessions import HostedSession
from outlast.protocols.stdio.rpc import RpcServer

PIECE = 3_000
"""The number of characters in one piece. An escaped character may take 12 bytes."""
MAX_VALUE = 12_000
NEVER = timedelta(days=3_650)

_STATUSES = {"cancelled": "interrupted", "blocked": "failed", "waiting": "running"}


def turn_of(run: Run) -> Json:
    ended = {"completedAt": run.ended_at} if run.ended_at else {}
    status = _STATUSES.get(run.status, run.status)
    about = {"id": run.id, "threadId": run.session_id, "status": status}
    return {**about, "createdAt": run.created_at, "revision": 2 if ended else 1, **ended}


def pieces(text: str) -> Iterator[str]:
    return (text[start : start + PIECE] for start in range(0, len(text), PIECE))


def clipped(value: Json) -> Json:
    if len(text := dumps(value)) <= MAX_VALUE:
        return value
    return {"truncated": True, "start": text[:PIECE]}


class EditorTurn:
    """Reports one run to the editor as a turn, and asks the editor for approvals and answers."""

    def __init__(self, peer: RpcServer, session: HostedSession, run: Run) -> None:
        self._peer, self._session, self.run = peer, session, run
        self.relay = Relay(session, self._tell)
        self._where = {"threadId": session.id, "turnId": run.id}
        self._items: dict[str, Json] = {}
        self._asking: dict[str, asyncio.Task[None]] = {}

    async def follow(self) -> host_events.Result:
        self._notify("turn/started", turn=turn_of(self.run))
        try:
            return await self.relay.follow(self.run.id)
        finally:
            self._complete(*self._items, status="cancelled", only=("tool",))
            self._complete(*self._items)

    def conclude(self, run: Run, result: host_events.Result) -> None:
        told = {"result": clipped(result.result), "error": result.error, "usage": result.usage}
        self._notify(
            "turn/completed", turn=turn_of(run), **{k: v for k, v in told.items() if v is not None}
        )

    def _tell(self, event: host_events.AgentEvent) -> None:
        match event:
            case host_events.StreamEvent():
                kind = "assistant_message" if event.text else "reasoning"
                self._write(
                    f"{event.event['message_id']}:{kind}", kind, event.text or event.thinking
                )
            case host_events.Note(type="stream_retry"):
                self._complete(
                    *self._items, status="cancelled", only=("assistant_message", "reasoning")
                )
            case host_events.ToolUse():
                self._complete(*self._items, only=("assistant_message", "reasoning"))
                self._write(_item_id(event.id), "tool", dumps(event.args))
                self._tool("tool/requested", event, args=clipped(event.args))
            case host_events.ToolResult():
                text = str(event.error if event.is_error else event.result)
                self._write(_item_id(event.id), "tool", text, part="result")
                self._tool("tool/result", event, isError=event.is_error, result=clipped(text))
                self._complete(
                    _item_id(event.id), status="failed" if event.is_error else "completed"
                )
            case host_events.ApprovalRequest():
                self._ask(event.id, self._approve(event, self._announce_approval(event)))
            case host_events.QuestionRequest():
                asked = {"id": event.id, "question": event.question[:PIECE], **self._where}
                more = {"options": event.options, "metadata": event.metadata}
                asked |= {name: clipped(value) for name, value in more.items() if value}
                self._notify("question/requested", request=asked)
                self._ask(event.id, self._question(asked))
            case host_events.ApprovalResolved():
                self._resolved("approval", event.id, approved=event.approved, via=event.via)
            case host_events.QuestionResolved():
                self._resolved("question", event.id)
            case host_events.QuestionResponseRejected() if self._asking.pop(event.id, None):
                # A JSON-RPC request gets only one reply, so no valid answer will follow.
                self._ask(f"{event.id} again", self.relay.answer(Answer(id=event.id)))
            case host_events.SubagentEvent() if event.type != "subagent_progress":
                about = {"id": event.subagent_id, "parentId": event.parent_id, "role": event.role}
                about |= {"status": event.status or "running"}
                self._notify(event.type.replace("_", "/"), subagent=about)
            case host_events.CheckpointTaken():
                self._write(event.id, "artifact", dumps({"checkpoint": event.id}))
                self._complete(event.id)

    def _announce_approval(self, event: host_events.ApprovalRequest) -> Json:
        binding = {
            **self._where,
            "itemId": _item_id(event.tool_use_id or event.id),
            "operationDigest": event.binding,
            "policyDigest": f"sha256:{digest(event.tool, event.risk)}",
            "nonce": event.id,
            "expiresAt": datetime.now(UTC) + NEVER,
        }
        operation = {"tool": event.tool, "args": clipped(event.args)}
        request = {"id": event.id, "binding": binding, "operation": operation, "risk": event.risk}
        request["reason"] = (event.reason or "")[:1_000]
        self._notify("approval/requested", request=request)
        return request

    async def _approve(self, event: host_events.ApprovalRequest, request: Json) -> None:
        try:
            decision = ApprovalDecision.of(
                await self._peer.ask("approval/decide", {"request": request})
            )
        except ValidationError:
            decision = ApprovalDecision(kind="decline")
        del self._asking[event.id]
        await self.relay.decide(Approve(id=event.id, decision=decision, binding=event.binding))

    async def _question(self, request: Json) -> None:
        reply = await self._peer.ask("question/answer", {"request": request})
        answer = reply.get("answer") if isinstance(reply, dict) else None
        await self.relay.answer(Answer(id=request["id"], answer=answer))

    def _ask(self, id: str, work: Coroutine[None, None, None]) -> None:
        self._asking[id] = asyncio.create_task(work)

    def _resolved(self, what: str, id: str, **more: Json) -> None:
        if (task := self._asking.pop(id, None)) and task is not asyncio.current_task():
            task.cancel()
        self._notify(f"{what}/resolved", id=id, **more)

    def _tool(
        self, method: str, event: host_events.ToolUse | host_events.ToolResult, **more: Json
    ) -> None:
        self._notify(
            method, itemId=_item_id(event.id), toolCallId=event.id, tool=event.tool, **more
        )

    def _write(self, id: str, kind: str, text: str, part: str = "content") -> None:
        if id not in self._items:
            self._items[id] = {
                "id": id,
                **self._where,
                "kind": kind,
                "createdAt": datetime.now(UTC),
            }
            self._notify("item/started", item={**self._items[id], "status": "started"})
        for piece in pieces(text):
            self._notify("item/delta", itemId=id, kind=kind, part=part, delta=piece)

    def _complete(self, *ids: str, status: str = "completed", only: tuple[str, ...] = ()) -> None:
        for id in ids:
            if not only or self._items[id]["kind"] in only:
                self._notify("item/completed", item={**self._items.pop(id), "status": status})

    def _notify(self, method: str, **params: Json) -> None:
        self._peer.notify(method, {**self._where, **params})


def _item_id(call_id: str | None) -> str:
    """Hash a tool call's id, because it may have characters that this protocol does not allow."""
    return f"tool_{digest(call_id)[:24]}"
