"""Between a session and a host: runs go out as events, and replies come back to their waits."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from typing import Protocol

from outlast.core import events as ours
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.host_protocol import events as host_events
from outlast.core.host_protocol.asking import Interview, approval_request, grant_for
from outlast.core.host_protocol.commands import Answer, ApprovalDecision, Approve
from outlast.core.host_protocol.translation import Translation, call_id, note, subagent
from outlast.core.runs import FOR_PEOPLE, Wait

_CLOSED_VIA = {"expired": "timeout", "cancelled": "interrupted"}


class RelayedSession(Protocol):
    """What the relay needs from a session, which may be in this process or behind HTTP."""

    id: str

    def events(self, run_id: str) -> AsyncIterator[ours.Event]:
        """Yield the run's events, from the first event until the run stops."""

    async def is_open(self, wait: Wait) -> bool: ...
    async def answer(self, wait: Wait, answer: Json, by: str) -> None: ...
    async def dismiss(self, wait: Wait) -> None: ...
    async def interrupt(self) -> None: ...
    async def grants(self) -> Collection[str]: ...
    async def grant(self, digest: str) -> None: ...


class Relay:
    """Sends a session's runs to a host as events, and applies the host's replies to waits."""

    def __init__(
        self,
        session: RelayedSession,
        emit: Callable[[host_events.AgentEvent], None],
        *,
        approves: bool = True,
        answers: bool = True,
    ) -> None:
        """`approves` and `answers` say whether the host can reply to approvals and questions.

        A request that the host cannot reply to is declined.
        """
        self._session, self._send = session, emit
        self._no_approvals = None if approves else "non-interactive"
        self._no_answers = None if answers else "non-interactive"
        self._run_id = ""
        self._granted: set[str] = set()
        self._approvals: dict[str, Wait] = {}
        self._interviews: dict[str, Interview] = {}
        self._floor = asyncio.Lock()
        """Ensures that a wait is reported as resolved only once, and before any later event."""

    async def follow(self, run_id: str) -> host_events.Result:
        """Send a run's events to the host. The result event is returned, and not sent."""
        self._run_id, self._granted, translation = run_id, set(), Translation(run_id)
        end = await self._follow(run_id, None, translation)
        *notes, result = translation.ending(end)
        async with self._floor:
            for wait in self._open_waits():
                self._resolve(wait, False, "interrupted")
        for event in notes:
            self._emit(event)
        assert isinstance(result, host_events.Result)
        return result.model_copy(update={"trace_id": run_id})

    async def decide(self, given: Approve) -> None:
        async with self._floor:
            if (wait := self._approvals.get(given.id)) is None:
                self._emit(note("session_error", error=f"No approval {given.id!r} is open."))
                return
            decision = given.decision or ApprovalDecision.of(given.approve)
            via = "user-approve" if decision.approves else "user-deny"
            if decision.approves and given.binding != approval_request(wait).binding:
                if given.binding is not None:
                    decision, via = ApprovalDecision(kind="decline"), "binding-mismatch"
                elif given.decision:
                    decision, via = ApprovalDecision(kind="decline"), "binding-missing"
            await self._decide(wait, decision, via)
        if decision.kind == "cancel":
            await self._session.interrupt()

    async def answer(self, given: Answer) -> None:
        async with self._floor:
            interview = self._interviews.get(given.id.rpartition(".")[0])
            try:
                if interview is None or (request := interview.open.get(given.id)) is None:
                    raise OutlastError("wait_closed", "No such question is open.")
                if given.binding not in (None, request.binding):
                    raise OutlastError("answer_invalid", "binding_mismatch")
                await self._take(interview, given.id, given.answer, "user-answer")
            except OutlastError as error:
                self._emit(
                    host_events.QuestionResponseRejected(id=given.id, reason=error.message[:256])
                )

    async def abandon(self, via: str) -> None:
        """Decline all open and future requests, because the host is gone."""
        async with self._floor:
            self._no_approvals = self._no_answers = via
            for wait in list(self._approvals.values()):
                await self._decide(wait, ApprovalDecision(kind="decline"), via)
            for interview in list(self._interviews.values()):
                await self._decline(interview, via)

    async def _follow(
        self, run_id: str, parent_id: str | None, translation: Translation
    ) -> ours.RunEnded | None:
        """Send one run's events. A child's events are sent between its start and its end."""
        children: dict[str, asyncio.Task[None]] = {}
        try:
            async for event in self._session.events(run_id):
                match event:
                    case ours.RunEnded():
                        return event
                    case ours.ChildStarted() if event.run_id not in children:
                        child = self._follow_child(event, run_id, translation)
                        children[event.run_id] = asyncio.create_task(child)
                    case ours.ChildEnded() if event.run_id in children:
                        await children[event.run_id]
                    case ours.WaitOpened() if event.wait.policy:
                        pass  # Whoever sits at the host has no roles, and is the requester.
                    case ours.WaitOpened() if event.wait.kind in FOR_PEOPLE:
                        await self._ask(event.wait)
                    case ours.WaitClosed(wait=wait):
                        via = _CLOSED_VIA.get(wait.status, "elsewhere")
                        async with self._floor:
                            self._resolve(wait, wait.outcome.startswith("approved"), via)
                for each in (
                    translation.of_child(run_id, parent_id, event)
                    if parent_id
                    else translation.of(event)
                ):
                    self._emit(each)
            return None
        finally:
            for task in children.values():
                task.cancel()
            await asyncio.gather(*children.values(), return_exceptions=True)

    async def _follow_child(
        self, child: ours.ChildStarted, parent_id: str, translation: Translation
    ) -> None:
        about: Json = {"role": child.name[:96], "background": False}
        about |= {"tool_use_id": call_id(child.tool_call_id)} if child.tool_call_id else {}
        self._emit(subagent("started", child.run_id, parent_id, **about))
        end = None
        try:
            end = await self._follow(child.run_id, parent_id, translation)
        finally:
            status = "completed" if end and end.status == "completed" else "failed"
            self._emit(subagent("completed", child.run_id, parent_id, status=status, **about))

    async def _ask(self, wait: Wait) -> None:
        async with self._floor:
            is_known = wait.id in self._approvals or wait.id in self._interviews
            if is_known or not await self._session.is_open(wait):
                return
            if wait.kind == "approval":
                await self._ask_approval(wait)
                return
            interview = Interview(wait, self._session.id, self._run_id)
            if self._no_answers:
                interview.open.clear()
                await self._decline(interview, self._no_answers)
                return
            self._interviews[wait.id] = interview
            for request in interview.open.values():
                self._emit(request)

    async def _ask_approval(self, wait: Wait) -> None:
        if grant_for(wait) in {*self._granted, *await self._session.grants()}:
            await self._decide(wait, ApprovalDecision(kind="acceptOnce"), "grant")
        elif self._no_approvals:
            reason = "Nobody is there to approve it."
            await self._decide(
                wait, ApprovalDecision(kind="decline", reason=reason), self._no_approvals
            )
        else:
            self._approvals[wait.id] = wait
            self._emit(approval_request(wait))

    async def _decide(self, wait: Wait, decision: ApprovalDecision, via: str) -> None:
        with _unless_closed():
            answer = {"approved": decision.approves, "reason": decision.reason}
            await self._session.answer(wait, answer, f"host ({via})")
            if decision.kind == "acceptForTurn":
                self._granted.add(grant_for(wait))
            if decision.kind == "acceptForSession":
                await self._session.grant(grant_for(wait))
            self._resolve(wait, decision.approves, via)

    async def _take(self, interview: Interview, id: str, given: Json, via: str) -> None:
        if (answer := interview.take(id, given)) is None:
            await self._decline(interview, via)
        elif len(interview.open) > 1:
            del interview.open[id]
            self._emit(host_events.QuestionResolved.model_validate({"id": id, "via": via}))
        else:
            await self._session.answer(interview.wait, answer, f"host ({via})")
            self._resolve(interview.wait, False, via)

    async def _decline(self, interview: Interview, via: str) -> None:
        wait = interview.wait
        with _unless_closed():
            if interview.is_elicitation or wait.kind == "confirmation":
                await self._session.answer(wait, interview.take("", None), f"host ({via})")
            else:
                await self._session.dismiss(wait)
            if interview.is_elicitation:
                mode, text = interview.elicitation["mode"], wait.title[:4_096]
                self._emit(
                    host_events.ElicitationDeferred(
                        mode=mode, message=text, reason=via, wire_action="decline"
                    )
                )
            self._resolve(wait, False, via)

    def _open_waits(self) -> list[Wait]:
        return [*self._approvals.values(), *(each.wait for each in self._interviews.values())]

    def _resolve(self, wait: Wait, approved: bool, via: str) -> None:
        if self._approvals.pop(wait.id, None):
            self._emit(host_events.ApprovalResolved(id=wait.id, approved=approved, via=via))
        if interview := self._interviews.pop(wait.id, None):
            for id in interview.open:
                self._emit(host_events.QuestionResolved.model_validate({"id": id, "via": via}))
            if interview.is_elicitation:
                self._emit(host_events.ElicitationComplete(elicitation_id=wait.id))

    def _emit(self, event: host_events.AgentEvent) -> None:
        self._send(event.model_copy(update={"trace_id": self._run_id or None}))


@contextlib.contextmanager
def _unless_closed() -> Iterator[None]:
    """Ignore `wait_closed`: somebody else answered first, and the run's events will report it."""
    try:
        yield
    except OutlastError as error:
        if error.code != "wait_closed":
            raise
