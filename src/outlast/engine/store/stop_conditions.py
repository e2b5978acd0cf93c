"""The conditions on which someone who follows a run stops waiting for it."""

from collections.abc import Callable
from datetime import datetime, timedelta

import sqlalchemy as sa

from outlast.core.runs import UNFINISHED, Wait
from outlast.db.transaction import Tx
from outlast.engine import tables
from outlast.engine.store import concurrency, permits, runs, waits

SOON = timedelta(minutes=1)

Until = Callable[[Tx, str, datetime], bool]


def exists(tx: Tx, run_id: str, now: datetime) -> bool:
    return bool(runs.row_of(tx, run_id, only=["id"]))


def finished(tx: Tx, run_id: str, now: datetime) -> bool:
    return runs.row_of(tx, run_id, only=["status"])["status"] not in UNFINISHED


def stopped(tx: Tx, run_id: str, now: datetime) -> bool:
    """Whether the run has finished, or is blocked."""
    status, wake_at = runs.row_of(tx, run_id, only=["status", "wake_at"]).values()
    return status not in UNFINISHED or bool(status == "blocked" and wake_at is None)


def resting(tx: Tx, run_id: str, now: datetime) -> bool:
    """Whether the run has stopped, or can only wait for an answer, a hook or the end of a sleep."""
    if stopped(tx, run_id, now):
        return True
    run, table = runs.row_of(tx, run_id), tables.runs
    if run["behind"]:
        ahead = concurrency.holder(tx, run["concurrency_key"])
        held = ahead is not None and resting(tx, ahead, now) and not finished(tx, ahead, now)
        return held and run["wake_at"] is None
    if run["held_back"] and run["wake_at"] is None and permits.is_stuck(tx, run_id):
        return True
    reasons = sa.select(tables.waits.c.id).where(
        waits.pending,
        tables.waits.c.kind != "child",
        tables.waits.c.run_id.in_(runs.family(run_id)),
    )
    family = sa.select(table.c.id).where(table.c.id.in_(runs.family(run_id)))
    holding = sa.select(tables.waits.c.run_id).where(waits.pending, ~tables.waits.c.awaited)
    moving = table.c.status.in_(("queued", "running")) & table.c.id.not_in(holding)
    moving |= (table.c.status == "waiting") & table.c.held_back.is_not(None)
    if tx.scalar(family.where(moving | (table.c.wake_at <= now)).limit(1)):
        return False
    return bool(tx.scalar(reasons.limit(1)) or tx.scalar(family.where(table.c.status == "blocked")))


def needs_person(tx: Tx, run_id: str, now: datetime) -> bool:
    """Whether the run has stopped, or is waiting for a person to answer."""
    return stopped(tx, run_id, now) or (
        resting(tx, run_id, now) and bool(waits.holding_up(tx, run_id))
    )


def held_long(tx: Tx, run_id: str, now: datetime) -> bool:
    """Whether the run has stopped, or will wait for longer than a request should stay open."""
    return stopped(tx, run_id, now) or (
        resting(tx, run_id, now) and bool(long_waits(tx, run_id, now))
    )


def long_waits(tx: Tx, run_id: str, now: datetime) -> list[Wait]:
    """The waits for people, or else the sleeps and hooks if none of them ends soon."""
    if for_people := waits.holding_up(tx, run_id):
        return for_people
    others = waits.holding_up(tx, run_id, ("timer", "hook"))
    return [] if any(w.expires_at and w.expires_at <= now + SOON for w in others) else others
