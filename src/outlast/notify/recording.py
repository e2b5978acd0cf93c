"""The commit hook that queues a delivery for each event that somebody has subscribed to."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from urllib.parse import quote

from outlast.core.codec import Json
from outlast.core.events import WaitOpened
from outlast.core.ids import derived_id
from outlast.core.notifications import Notification, Subscription, WaitSummary
from outlast.core.runs import EVAL, FOR_PEOPLE, NOTIFICATION, Run, Wait
from outlast.db.transaction import Tx
from outlast.engine.run_hooks import Commit
from outlast.engine.store import admission, runs, waits
from outlast.engine.store.admission import NewRun
from outlast.services.platform import Platform

MAX_TEXT = 500


def record(platform: Platform, tx: Tx, commit: Commit) -> None:
    origin = commit.origin
    if origin.name in (NOTIFICATION, EVAL) or origin.trial:
        return
    if not (happened := [*_events_in(tx, commit)]):
        return
    programs = platform.engine.context.programs.values() if platform.engine else ()
    handlers = [program for program in programs if program.policy.on]
    if not (handlers or platform.toml.notify):
        return
    lineage = runs.lineage(tx, origin.run_id)
    is_reaction = runs.row_of(tx, origin.run_id, only=["is_reaction"])["is_reaction"]
    for occasion, details in happened:
        page = ("waits", details["wait"].id) if "wait" in details else ("runs", origin.run_id)
        event = Notification(
            at=commit.now,
            url=f"{platform.environment.url}/{page[0]}/{quote(page[1], safe='')}",
            user=origin.caller.user if origin.caller else None,
            **origin.model_dump(include={"run_id", "kind", "name", "tenant"}),
            **details,
        )
        for entry in (each for each in platform.toml.notify if _wants(each, event, lineage)):
            _queue(tx, commit, occasion, event, entry.target)
            if event.wait and entry.remind_after is not None:
                reminder = event.model_copy(update={"type": "wait_reminder"})
                due = commit.now + timedelta(seconds=entry.remind_after)
                _queue(tx, commit, occasion, reminder, entry.target, due=due)
        for handler in () if is_reaction else handlers:
            if event.type in handler.policy.on:
                _queue(tx, commit, occasion, event, handler.name, is_workflow=True)


def _events_in(tx: Tx, commit: Commit) -> Iterator[tuple[str, dict[str, Json]]]:
    """Yield what makes each event the same if it is committed again, and its details."""
    moment, error = commit.now.isoformat(), commit.error
    for event in commit.events:
        if isinstance(event, WaitOpened) and event.wait.kind in FOR_PEOPLE:
            yield event.wait.id, {"type": "wait_opened", "wait": _summary(event.wait)}
    for call in commit.unknown:
        yield call.id + moment, {"type": "outcome_unknown", "step": call.name}
    # As in the inbox: a parent that gets the failure, or that holds the run, stands for it.
    if (
        error
        and commit.status == "failed"
        and not waits.has_parent_waiting(tx, commit.origin.run_id)
    ):
        yield moment, {"type": "run_failed", "error": error.summary[:MAX_TEXT]}
    if error and commit.status == "blocked" and error.code != "run_held":
        # Each deploy tries a blocked run again, which is no news unless the cause is another.
        yield error.message, {"type": "run_blocked", "error": error.summary[:MAX_TEXT]}


def _summary(wait: Wait) -> WaitSummary:
    title = wait.title.strip().partition("\n")[0][:MAX_TEXT]
    return WaitSummary.model_validate(dict(wait) | {"title": title, "role": wait.role})


def _wants(entry: Subscription, event: Notification, lineage: Sequence[Run]) -> bool:
    if event.type not in entry.events:
        return False
    named = {"workflow": entry.workflow, "agent": entry.agent}
    if any(named.values()) and not any(run.name in named[run.kind] for run in lineage):
        return False
    filters = [(entry.topic, event.wait.topic), (entry.role, event.wait.role)] if event.wait else []
    return all(not wanted or value in wanted for wanted, value in filters)


def _queue(
    tx: Tx,
    commit: Commit,
    occasion: str,
    event: Notification,
    target: str,
    *,
    due: datetime | None = None,
    is_workflow: bool = False,
) -> None:
    origin = commit.origin
    id = derived_id("run", NOTIFICATION, origin.identity, event.type, occasion, target, is_workflow)
    input = {"event": event.model_dump(mode="json"), "target": target, "is_workflow": is_workflow}
    new = NewRun(
        id=id,
        kind="workflow",
        name=NOTIFICATION,
        input=input | {"due": due and due.isoformat()},
        request=id,
        caller=origin.caller,
        tenant=origin.tenant,
        is_reaction=True,
    )
    admission.admit(tx, new, commit.now)
