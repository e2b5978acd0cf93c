"""The stored evals and their results."""

import itertools
import random
from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from outlast.core.callers import partition_of
from outlast.core.codec import Json
from outlast.core.errors import OutlastError
from outlast.core.pages import Page
from outlast.core.runs import Run
from outlast.db import audit, partitions
from outlast.db.paging import matching, page
from outlast.db.rows import first
from outlast.db.transaction import Tx
from outlast.engine import tables
from outlast.engine.store import admission, runs
from outlast.engine.store.admission import NewRun
from outlast.evals.cases import Case
from outlast.evals.observing import is_repeatable
from outlast.evals.results import Details, Eval, Result
from outlast.evals.tables import evals, results

MAX_SAMPLED_FROM = 100_000


def _counted(*only: runs.Condition) -> sa.ScalarSelect[int]:
    own = sa.select(sa.func.count()).select_from(results)
    return own.where(results.c.eval_id == evals.c.id, *only).scalar_subquery()


_SPENT = sa.select(sa.func.coalesce(sa.func.sum(results.c.usd), 0.0))
_OF_RUN = sa.select(tables.runs).where(tables.runs.c.id == evals.c.id)
_FIGURES = (
    *(
        _OF_RUN.with_only_columns(tables.runs.c[name]).scalar_subquery().label(name)
        for name in ("status", "created_at")
    ),
    _counted().label("trials"),
    *(
        _counted(results.c.outcome == outcome).label(name)
        for name, outcome in {"passed": "passed", "failed": "failed", "errors": "error"}.items()
    ),
    _SPENT.where(results.c.eval_id == evals.c.id).scalar_subquery().label("usd"),
)


def row_for(subject: Case | Run) -> dict[str, Json]:
    whose = subject if isinstance(subject, Run) else subject.inputs
    row = partitions.values(partition_of(whose.caller, whose.tenant))
    if isinstance(subject, Run):
        return {"name": subject.id, "source_id": subject.id, "definition": None, **row}
    definition = subject.model_dump(exclude_defaults=True)
    return {"name": subject.name, "source_id": None, "definition": definition, **row}


def add(
    tx: Tx, new: NewRun, about: dict[str, Json], rows: Sequence[dict[str, Json]], now: datetime
) -> Eval:
    admission.admit(tx, new, now)
    tx.execute(evals.insert(), {"id": new.id, **about})
    tx.execute(results.insert(), [{"eval_id": new.id, **row} for row in rows] * about["repeat"])
    audit.record(tx, "eval.started", about["name"] or f"a backtest of {about['agent']}", new.id)
    return get(tx, new.id)


def get(tx: Tx, id: str) -> Eval:
    if found := first(tx, Eval, sa.select(evals, *_FIGURES).where(evals.c.id == id)):
        return found
    raise OutlastError("eval_not_found", f"There is no eval {id!r:.200}.")


def search(tx: Tx, equal: dict[str, object], cursor: str | None, limit: int) -> Page[Eval]:
    return page(
        tx, matching(evals, equal).add_columns(*_FIGURES), Eval.model_validate, cursor, limit
    )


def latest_backtests(tx: Tx, agent: str, prompt_key: str) -> dict[int, Eval]:
    """By the version of the prompt."""
    own = sa.select(sa.func.max(evals.c.number)).filter_by(
        agent=agent, prompt_key=prompt_key, name=None, model=None
    )
    found = sa.select(evals, *_FIGURES).where(
        evals.c.number.in_(own.group_by(evals.c.prompt).correlate(None))
    )
    return {row["prompt"]: Eval.model_validate(row) for row in tx.execute(found).mappings()}


def results_of(tx: Tx, id: str) -> list[Result]:
    shown = results.c["number", "name", "source_id", "outcome", "usd", "details"]
    rows = sa.select(*shown).filter_by(eval_id=id).order_by(results.c.number)
    return [Result.model_validate(row) for row in tx.execute(rows).mappings()]


def numbers_of(tx: Tx, id: str) -> list[int]:
    return [*tx.scalars(sa.select(results.c.number).filter_by(eval_id=id).order_by("number"))]


def untried(tx: Tx, id: str, number: int) -> Case | Run | None:
    """None if it has its result, or if its person or its real run has been deleted."""
    row = tx.execute(results.select().filter_by(eval_id=id, number=number, outcome=None)).first()
    if row is None:
        return None
    return runs.get(tx, row.source_id) if row.source_id else Case.model_validate(row.definition)


def put_result(tx: Tx, id: str, number: int, details: Details, usd: float | None) -> None:
    stored = details.model_dump(exclude_defaults=True, exclude={"findings"})
    found = {"outcome": details.outcome, "usd": usd, "details": stored, "definition": None}
    tx.execute(results.update().filter_by(eval_id=id, number=number).values(found))


def sample(tx: Tx, equal: dict[str, object], since: datetime, count: int) -> list[Run]:
    """Take real runs at random, from the latest that match."""
    table = tables.runs
    real = matching(table, {**equal, "kind": "agent", "status": "completed"}).where(
        runs.top_level, table.c.trial.is_(None), table.c.folder.is_(None), runs.created(since, None)
    )
    latest = real.with_only_columns(table.c.id).order_by(table.c.number.desc())
    ids = [*tx.scalars(latest.limit(MAX_SAMPLED_FROM))]
    random.shuffle(ids)
    repeatable = (
        run for run in (runs.get(tx, id) for id in ids) if is_repeatable(run) and run.cost
    )
    return sorted(itertools.islice(repeatable, count), key=lambda run: run.created_at)
