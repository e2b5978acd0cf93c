"""The steps whose outcome is unknown, and what has been learnt about each since."""

from collections.abc import Collection
from datetime import datetime

from outlast.core.journal import Call
from outlast.core.pages import Page
from outlast.core.unknown_outcomes import UnknownOutcome
from outlast.db import rows
from outlast.db.paging import matching, page
from outlast.db.transaction import Tx
from outlast.engine.store import runs
from outlast.engine.tables import unknown_outcomes as table

_UNRESOLVED = dict.fromkeys(("happened", "result", "exact", "resolved_by", "resolved_at"))


def find(tx: Tx, run_id: str, step_id: str) -> UnknownOutcome | None:
    return rows.first(tx, UnknownOutcome, table.select().filter_by(run_id=run_id, step_id=step_id))


def search(
    tx: Tx, status: str | None, run_id: str | None, cursor: str | None, limit: int
) -> Page[UnknownOutcome]:
    found = matching(table, {"status": status, "run_id": run_id})
    return page(tx, found, UnknownOutcome.model_validate, cursor, limit)


def add(tx: Tx, run_id: str, call: Call, now: datetime) -> None:
    """List a step for a person, unless its result has just arrived."""
    runs.row_of(tx, run_id, for_update=True, only=["id"])
    if (earlier := find(tx, run_id, call.id)) is None or earlier.status != "resolved":
        _put(tx, run_id, call, {"status": "open", "created_at": now, **_UNRESOLVED})


def resolve(tx: Tx, resolved: UnknownOutcome, name: str) -> bool:
    """Store what has been learnt. Returns False if somebody was quicker, whose word then stands."""
    run_id, call = resolved.run_id, resolved.call
    runs.row_of(tx, run_id, for_update=True, only=["id"])
    if (earlier := find(tx, run_id, call.id)) and earlier.status != "open":
        return False
    learnt = {key: getattr(resolved, key) for key in _UNRESOLVED}
    created_at = (earlier or resolved).created_at
    _put(tx, run_id, call, {"status": "resolved", "created_at": created_at, **learnt})
    verdict = {True: "happened", False: "did not happen", None: "failed"}[resolved.happened]
    runs.record_action(tx, "run.resolved", f"{call.name} of {name} {verdict}", run_id)
    return True


def move(tx: Tx, run_id: str, step_ids: Collection[str], *, old: str, new: str) -> None:
    if step_ids:
        these = table.update().filter_by(run_id=run_id, status=old)
        tx.execute(these.where(table.c.step_id.in_(step_ids)).values(status=new))


def reconsider(tx: Tx, run_id: str, step_ids: Collection[str]) -> None:
    """The run has failed with these steps, so an answer that was only recorded now applies."""
    these = table.update().filter_by(run_id=run_id, status="recorded")
    answered = table.c.step_id.in_(step_ids) & table.c.resolved_at.is_not(None)
    tx.execute(these.where(answered).values(status="resolved"))


def _put(tx: Tx, run_id: str, call: Call, values: dict[str, object]) -> None:
    key = {"run_id": run_id, "step_id": call.id}
    rows.put(tx, table, {**key, "call": call, **values}, by=[*key])
