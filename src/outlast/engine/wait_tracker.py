"""A run's open waits. Each `OpenWait` becomes a row, and each closed row a journal entry."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime

from outlast.core.durations import later
from outlast.core.errors import OutlastError
from outlast.core.events import ChildEnded, Event, WaitClosed, WaitOpened
from outlast.core.failures import Failure
from outlast.core.ids import wait_id
from outlast.core.journal import Cancelled, Completed, Failed, Origin, Outcome, Started
from outlast.core.runs import Run, Wait
from outlast.durable.commands import Command, OpenWait
from outlast.engine.store.commit import CommitBatch, Signals


@dataclass(frozen=True)
class Arrival:
    """A journal entry to deliver to the workflow code, with the events that go with it."""

    happened_at: datetime
    entry: Outcome | Cancelled | Started
    events: tuple[Event, ...] = ()


class WaitTracker:
    """Matches the stored waits of one run with the commands that await them."""

    def __init__(self, origin: Origin) -> None:
        self._run_id, self._tenant = origin.run_id, origin.tenant
        self._open: dict[str, tuple[Wait, Command]] = {}

    def resume(self, pending: Mapping[str, Command], signals: Signals, batch: CommitBatch) -> None:
        """Match the stored waits with the commands that the replayed code awaits."""
        commands = {wait_id(self._run_id, id): command for id, command in pending.items()}
        for wait in signals.waits:
            if (command := commands.get(wait.id)) is None:
                batch.settled.append(wait.id)
                continue
            self._open[wait.id] = wait, command

    @property
    def deadlines(self) -> list[datetime]:
        return [wait.expires_at for wait, _ in self._open.values() if wait.expires_at]

    def open(self, command: OpenWait, batch: CommitBatch, now: datetime) -> None:
        id = wait_id(self._run_id, command.id)
        wait = wait_for(command, id, self._run_id, self._tenant, now)
        command.started = True
        self._open[wait.id] = wait, command
        batch.opened.append((wait, command.check))
        batch.entries.append(Started(at=now, call=command.call))
        batch.events.append(WaitOpened(wait=wait))

    def withdraw(self, command: Command, batch: CommitBatch, now: datetime) -> None:
        if command.kind == "hook":
            batch.abandoned_hooks.append(wait_id(self._run_id, command.id))
        if found := self._open.pop(wait_id(self._run_id, command.id), None):
            closed = found[0].model_copy(update={"status": "cancelled", "closed_at": now})
            batch.settled.append(closed.id)
            batch.events.append(WaitClosed(wait=closed))

    def arrivals(self, signals: Signals, batch: CommitBatch, now: datetime) -> Iterator[Arrival]:
        for wait in signals.waits:
            if wait.closed_at and (found := self._open.pop(wait.id, None)):
                batch.settled.append(wait.id)
                child = signals.children.get(wait.token or "") if wait.kind == "child" else None
                events: tuple[Event, ...] = (WaitClosed(wait=wait),)
                if child:
                    events += (ChildEnded(run_id=child.id, status=child.status),)
                yield Arrival(wait.closed_at, _outcome(found[1], wait, child, now), events)
        for wait, command in self._open.values():
            if wait.kind == "hook" and isinstance(command, OpenWait):
                # Look for kept values again. A process that cannot validate a value keeps it, even
                # though the wait is open.
                batch.opened.append((wait, command.check))


def wait_for(command: OpenWait, id: str, run_id: str, tenant: str | None, now: datetime) -> Wait:
    shown = ("kind", "title", "topic", "token", "payload", "schema", "editable", "audience")
    expires_at = command.due if command.timeout is None else later(now, command.timeout)
    return Wait(
        **{name: getattr(command, name) for name in shown},
        id=id,
        run_id=run_id,
        tenant=tenant,
        status="pending",
        created_at=now,
        expires_at=expires_at,
        fallback=command.fallback,
        policy=command.policy,
        preview=command.preview,
    )


def _outcome(command: Command, wait: Wait, child: Run | None, now: datetime) -> Outcome:
    try:
        if wait.status == "cancelled":
            raise OutlastError(wait.answer["code"], wait.reason or "The wait was withdrawn.")
        value = child.result() if child else {"status": wait.status, "answer": wait.answer}
        if wait.status == "expired" and wait.fallback:
            value["fallback"] = wait.fallback
        if wait.kind == "approval" and wait.closed_at:
            value |= {"by": wait.answered_by, "at": wait.closed_at.isoformat()}
            value |= {"approved_by": wait.approved_by} if wait.approved_by else {}
    except OutlastError as error:
        bare = OutlastError(error.code, error.message)
        if error.partial_text is not None:
            bare.partial_text = error.partial_text
        return Failed(at=now, call=command.call, error=Failure.of(bare), started_at=wait.created_at)
    exact = child.exact_output if child else wait.exact
    return Completed(
        at=now, call=command.call, value=value, exact=exact, started_at=wait.created_at
    )
