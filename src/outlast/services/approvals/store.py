"""Approvals that block no run. Each is saved with the system run that tracks it."""

from datetime import datetime

from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.core.runs import Wait
from outlast.db.database import lock
from outlast.db.paging import matching, page
from outlast.db.transaction import Tx
from outlast.engine.store import admission, runs, waits
from outlast.engine.store.admission import NewRun
from outlast.engine.tables import waits as table


def ask(tx: Tx, new: NewRun, wait: Wait) -> Wait:
    admission.admit(tx, new, wait.created_at)
    waits.add(tx, wait)
    return waits.get(tx, wait.id)


def ask_or_use(tx: Tx, new: NewRun, wait: Wait, spent: str | None) -> Wait:
    """Return the approval that has the same token as `wait`. If there is none, store `wait`.

    A closed approval is returned only once, because its token is then replaced with `spent`.
    """
    lock(tx, [wait.token or ""])
    found = waits.where(tx, table.c.token == wait.token, table.c.kind == "approval")
    if found and not found[0].is_open(wait.created_at):
        tx.execute(table.update().where(table.c.id == found[0].id).values(token=spent))
    return found[0] if found else ask(tx, new, wait)


def was_approved(tx: Tx, token: str | None) -> bool:
    answered = waits.where(tx, table.c.token == token, table.c.status == "answered")
    return any(wait.answer["approved"] for wait in answered)


def get(tx: Tx, wait_id: str, tenant: str | None = None) -> Wait:
    found = waits.where(tx, table.c.id == wait_id, table.c.kind == "approval")
    if found and tenant in (None, found[0].tenant):
        return found[0]
    raise OutlastError("wait_not_found", f"There is no approval {wait_id!r:.200}.")


def search(
    tx: Tx,
    is_open: bool | None,
    topic: str | None,
    tenant: str | None,
    cursor: str | None,
    limit: int,
    now: datetime,
) -> Page[Wait]:
    rows = matching(table, {"kind": "approval", "topic": topic, "tenant": tenant})
    if is_open is not None:
        rows = rows.where(waits.open_at(now) if is_open else ~waits.open_at(now))
    return page(tx, rows, Wait.model_validate, cursor, limit)


def withdraw(tx: Tx, wait_id: str, system_workflow: str, now: datetime) -> Wait:
    run = runs.get(tx, get(tx, wait_id).run_id, for_update=True)
    if run.name != system_workflow:
        problem = f"The run {run.id} waits on that approval. Reject it, or cancel the run."
        raise OutlastError("run_state_conflict", problem)
    if (wait := get(tx, wait_id)).status != "cancelled":
        waits.require_open(wait, now)
        runs.cancel(tx, run.id, now)
        waits.close(tx, table.c.id == wait_id, "cancelled", now, answer={"code": "run_cancelled"})
    return get(tx, wait_id)
