"""The stream of one UI message. It ends when the run does, or when this client must answer."""

import contextlib
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from datetime import datetime

from outlast.agents.notices import sole_question
from outlast.chat.replies import RunFollower, require_success
from outlast.chat.session_view import SessionView
from outlast.core.errors import OutlastError
from outlast.core.messages import Message
from outlast.core.runs import Run, Wait
from outlast.db.transaction import Tx
from outlast.engine.store import stop_conditions, waits
from outlast.protocols.ai_sdk.parts import Chunk
from outlast.protocols.ai_sdk.request import Part
from outlast.protocols.ai_sdk.translation import Translation
from outlast.protocols.http import frame


@dataclass(frozen=True)
class Reply:
    session: SessionView
    run: Run
    id: str
    after: int = 0
    """The client has the run's events up to this `seq`."""
    is_continued: bool = False
    """Whether the client has them in this same message."""
    decided: Sequence[Part] = ()
    earlier: Sequence[Message] = ()
    """What the message had before this run, if the client is to get that again."""

    async def frames(self) -> AsyncGenerator[bytes]:
        yield frame(
            {
                "type": "start",
                "messageId": self.id,
                "messageMetadata": {"runId": self.run.id, "seq": self.after},
            }
        )
        try:
            async with contextlib.aclosing(self._chunks()) as chunks:
                async for chunk in chunks:
                    yield frame(chunk)
        except OutlastError as error:
            is_cancelled = error.code == "run_cancelled"
            yield frame(
                {"type": "abort"} if is_cancelled else {"type": "error", "errorText": error.message}
            )
        yield frame("[DONE]")

    async def _chunks(self) -> AsyncGenerator[Chunk]:
        denied = {p.tool_call_id for p in self.decided if p.approval and not p.approval.approved}
        translation, seq = Translation(self.session.credential, denied), self.after
        for chunk in (
            *self._closing(),
            *(c for m in self.earlier for c in translation.of_message(m)),
        ):
            yield chunk
        follower = RunFollower(self.session.engine, self.run)
        while True:
            async with contextlib.aclosing(follower.until(self._is_over)) as events:
                async for event in events:
                    chunks, seq = [*translation.of(event)], max(seq, event.seq)
                    if event.seq <= self.after and not self.is_continued:
                        translation.calls.clear()
                    for chunk in chunks if event.seq > self.after else ():
                        yield chunk
            ended = await follower.stopped()
            if ended or (asked := self._for_client(await self.session.waits())):
                break
        if ended and not (ended.error and ended.error.code == "model_reply_incomplete"):
            require_success(ended)
        asked = [] if ended else asked
        await self.session.note_shown(asked)
        is_done = not (asked or translation.owed)
        for chunk in translation.hand_over() if ended else translation.asking(asked):
            yield chunk
        for chunk in translation.end_step():
            yield chunk
        noted = {"runId": self.run.id, "seq": seq, "question": bool(sole_question(asked))}
        reason = "length" if ended and ended.error else "stop" if is_done else "tool-calls"
        yield {"type": "finish", "finishReason": reason, "messageMetadata": noted}

    def _closing(self) -> list[Chunk]:
        """An approval that is not for a call of this run gets no result from the run's events."""
        return [
            {
                "type": "tool-output-available",
                "toolCallId": part.tool_call_id,
                "output": "Approved.",
            }
            if part.approval.approved
            else {"type": "tool-output-denied", "toolCallId": part.tool_call_id}
            for part in self.decided
            if part.approval and part.approval.id == part.tool_call_id
        ]

    def _is_over(self, tx: Tx, run_id: str, now: datetime) -> bool:
        if stop_conditions.stopped(tx, run_id, now):
            return True
        is_resting = stop_conditions.resting(tx, run_id, now)
        return is_resting and bool(self._for_client(waits.holding_up(tx, run_id)))

    def _for_client(self, pending: Sequence[Wait]) -> list[Wait]:
        """While somebody else decides, the stream stays open."""
        credential, own = self.session.credential, list[Wait]()
        for wait in pending:
            with contextlib.suppress(OutlastError):
                credential.require_may_answer(wait)
                has_decided = credential.name in (wait.approved_by or ())
                if not (has_decided or credential.objection_to_deciding(wait, self.run)):
                    own.append(wait)
        is_asked = own == pending and sole_question(own)
        return [wait for wait in own if is_asked or wait.kind != "question"]
