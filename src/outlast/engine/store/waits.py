"""Queries on waits. A wait closes once: by an answer, by its deadline, or with its run."""

from collections.abc import Collection, Mapping
from datetime import datetime

import sqlalchemy as sa

from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.core.runs import FOR_PEOPLE, Audience, Run, Wait, WaitKind, WaitStatus
from outlast.db.database import lock
from outlast.db.paging import PAGE, matching, page, page_by_time
from outlast.db.rows import add_new
from outlast.db.transaction import Tx
from outlast.engine.store import concurrency, runs
from outlast.engine.tables import waits

pending = waits.c.status == "pending"

_CANCEL_ALL = waits.update().where(waits.c.run_id == runs.RUN, pending).values(status="cancelled")
WATCHERS = sa.select(waits.c.run_id).where(
    waits.c.kind == "child", waits.c.token == runs.RUN, pending
)


def open_at(now: datetime) -> sa.ColumnElement[bool]:
    return pending & (waits.c.expires_at.is_(None) | (waits.c.expires_at > now))


def add(tx: Tx, wait: Wait, *, awaited: bool = True) -> None:
    row = {**wait.model_dump(by_alias=True, exclude={"outcome"}), "awaited": awaited}
    row["role"] = wait.role
    add_new(tx, waits, row)
    if wait.kind != "child" or wait.token is None:
        return
    try:
        if (child := runs.get(tx, wait.token)).finished:
            close_on_child(tx, child.id, child.status, wait.created_at)
    except OutlastError as pruned:
        refuse(tx, wait, pruned)


def refuse(tx: Tx, wait: Wait, why: OutlastError, now: datetime | None = None) -> None:
    """Close a wait that will never be answered. The workflow code gets the error."""
    now, values = now or wait.created_at, {"answer": {"code": why.code}, "reason": why.message}
    runs.signal(tx, wait.run_id, now)
    close(tx, waits.c.id == wait.id, "cancelled", now, **values)


def hold(tx: Tx, wait: Wait) -> None:
    """Open a wait for a step that stays in memory. The step's next attempt finds the same row."""
    lock(tx, [wait.token or wait.id])
    tx.execute(waits.delete().where(waits.c.id == wait.id, waits.c.status == "cancelled"))
    add(tx, wait, awaited=False)


def get(tx: Tx, wait_id: str) -> Wait:
    row = tx.execute(waits.select().where(waits.c.id == wait_id)).mappings().first()
    if row is None:
        raise OutlastError("wait_not_found", f"There is no wait {wait_id[:200]!r}.")
    return Wait.model_validate(row)


def where(tx: Tx, *conditions: sa.ColumnElement[bool]) -> list[Wait]:
    rows = tx.execute(waits.select().where(*conditions).order_by(waits.c.number)).mappings()
    return [Wait.model_validate(row) for row in rows]


def search(
    tx: Tx,
    equal: Mapping[str, object],
    *,
    kinds: Collection[WaitKind] = (),
    family: str | None = None,
    only_closed: bool = False,
    audience: Audience = "operator",
    for_roles: tuple[Collection[str], str | None] | None = None,
    cursor: str | None = None,
    limit: int = PAGE,
) -> Page[Wait]:
    """`for_roles` has the roles of a person and their tenant, to find what they may decide."""
    rows = matching(waits, equal)
    if for_roles:
        rows = rows.where(waits.c.role.in_(for_roles[0]), waits.c.tenant == for_roles[1])
    if only_closed:
        rows = rows.where(waits.c.closed_at.is_not(None))
    if audience == "caller":
        rows = rows.where(waits.c.audience.is_distinct_from("operator"))
    if kinds:
        rows = rows.where(waits.c.kind.in_(kinds))
    if family is not None:
        rows = rows.where(waits.c.run_id.in_(runs.family(family)))
    if only_closed:
        order = waits.c.closed_at, waits.c.id
        return page_by_time(tx, [(rows, *order)], Wait.model_validate, cursor, limit)
    return page(tx, rows, Wait.model_validate, cursor, limit)


def holding_up(tx: Tx, run_id: str, kinds: Collection[WaitKind] = FOR_PEOPLE) -> list[Wait]:
    """Return the waits that hold a run up: its own, its descendants', or those of a run ahead."""
    run = runs.row_of(tx, run_id, only=("ended_at", "concurrency_key", "behind"))
    if run["ended_at"]:
        return []
    first = concurrency.holder(tx, run["concurrency_key"]) if run["behind"] else None
    family = runs.family(first or run_id)
    return where(tx, pending, waits.c.kind.in_(kinds), waits.c.run_id.in_(family))


def pending_with(tx: Tx, topic: str, token_prefix: str) -> list[Wait]:
    has_prefix = sa.func.substr(waits.c.token, 1, len(token_prefix)) == token_prefix
    return where(tx, pending, waits.c.kind == "confirmation", waits.c.topic == topic, has_prefix)


def stopping(tx: Tx, run: Run) -> list[Wait]:
    """Return the waits for people that stop a run. A child that is not awaited does not count."""
    found = holding_up(tx, run.id)
    own = holding_up(tx, run.id, (*FOR_PEOPLE, "child")) if found else []
    return found if run.status == "waiting" or any(w.run_id == run.id for w in own) else []


def require_open(wait: Wait, now: datetime) -> None:
    if not wait.is_open(now):
        final = wait.model_copy(update={"status": "expired"}) if wait.status == "pending" else wait
        how = "has expired" if final.outcome == "expired" else f"was {final.outcome}"
        who = f" by {wait.answered_by}" if wait.answered_by else ""
        raise OutlastError("wait_closed", f"The wait {wait.id} {how}{who}, and that stands.")


def answer(
    tx: Tx,
    wait: Wait,
    value: Json,
    by: str | None,
    reason: str | None,
    now: datetime,
    token: str | None = None,
    exact: Json = None,
) -> Wait:
    """Record the first answer, or one of several approvals. Raises `wait_closed` for a late one."""
    # Signal first: the lock on the run's row orders all changes to the run.
    runs.signal(tx, wait.run_id, now, rank=runs.URGENT)
    require_open(wait := get(tx, wait.id), now)
    if value and wait.policy and wait.policy.approvals > 1 and value["approved"]:
        so_far = _with_approval(tx, wait, by)
        if len(so_far) < wait.policy.approvals:
            runs.record_action(tx, "wait.approved_in_part", wait.title, wait.run_id)
            return get(tx, wait.id)
    values = {"answer": value, "answered_by": by, "reason": reason, "token": token or wait.token}
    if not close(tx, waits.c.id == wait.id, "answered", now, exact=exact, **values):
        require_open(get(tx, wait.id), now)
    closed = get(tx, wait.id)
    if wait.kind != "hook":  # Hook values are not audited: programs send them, in any number.
        runs.record_action(tx, f"wait.{closed.outcome.split()[0]}", wait.title, wait.run_id)
    return closed


def _with_approval(tx: Tx, wait: Wait, by: str | None) -> list[str]:
    if not by or by in (earlier := wait.approved_by or []):
        why = f"'{by}' has approved it already" if by else "this approval names nobody"
        raise OutlastError("forbidden", f"The wait {wait.id} needs different people, and {why}.")
    tx.execute(waits.update().filter_by(id=wait.id).values(approved_by=[*earlier, by]))
    return [*earlier, by]


def close(
    tx: Tx, which: sa.ColumnElement[bool], status: WaitStatus, at: object, **values: object
) -> int:
    closing = waits.update().where(which, pending).values(status=status, closed_at=at, **values)
    return tx.execute(closing).rowcount


def cancel_all(tx: Tx, run_id: str, now: datetime) -> None:
    tx.execute(_CANCEL_ALL, {"run": run_id, "closed_at": now})


def has_parent_waiting(tx: Tx, run_id: str) -> bool:
    watchers = set(tx.scalars(WATCHERS, {"run": run_id}))
    return bool(watchers) and runs.row_of(tx, run_id, only=["parent_id"])["parent_id"] is not None


def close_on_child(tx: Tx, child_id: str, status: str, now: datetime) -> None:
    """Close all waits on a run that has ended. The caller has locked that run's id."""
    for run_id in set(tx.scalars(WATCHERS, {"run": child_id})):
        runs.signal(tx, run_id, now)
        its = (waits.c.run_id == run_id) & (waits.c.kind == "child") & (waits.c.token == child_id)
        close(tx, its, "answered", now, answer={"status": status})


def settle(tx: Tx, wait_ids: list[str], now: datetime) -> None:
    """Mark waits as no longer awaited by the workflow code, and cancel any that are still open."""
    for start in range(0, len(wait_ids), 1_000):
        these = waits.c.id.in_(wait_ids[start : start + 1_000])
        close(tx, these, "cancelled", now)
        tx.execute(waits.update().where(these).values(awaited=False))
