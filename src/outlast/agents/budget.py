"""Holding a run and its ancestors to their turns and time. `models/budgets.py` has the rest."""

from collections.abc import Mapping
from datetime import datetime

from outlast.core.budgets import Limits
from outlast.core.error_codes import ErrorCode
from outlast.core.errors import OutlastError
from outlast.core.runs import Run, RunKind
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.engine.store import runs
from outlast.models import usage


def claim_turn(
    tx: Tx, run_id: str, number: int, limits: Mapping[tuple[RunKind, str], Limits], now: datetime
) -> list[Run]:
    """Count a run's nth model call, or raise at a limit. Returns the run and its ancestors."""
    line = runs.lineage(tx, run_id)
    lock(tx, [f"budget {line[-1].id}"])  # Parallel subagents share one budget of turns.
    usage.claim_turn(tx, run_id, number)
    return require_within(tx, line, limits, now)


def require_within(
    tx: Tx, line: list[Run], limits: Mapping[tuple[RunKind, str], Limits], now: datetime
) -> list[Run]:
    """Raise if a run or one of its ancestors, which follow it in `line`, is over a limit."""
    for run in line:
        if declared := limits.get((run.kind, run.name)):
            _hold_to(tx, declared, run, now)
    for child in (run for run in line if run.kind == "agent" and run.parent_id):
        if own := runs.row_of(tx, child.id, only=["input"])["input"].get("task", {}).get("limits"):
            _hold_to(tx, Limits(**own), child, now)
    return line


def _hold_to(tx: Tx, limits: Limits, run: Run, now: datetime) -> None:
    def used_up(code: ErrorCode, what: str) -> OutlastError:
        return OutlastError(
            code,
            f"The {run.kind} '{run.name}' has used up its {what} and has no answer yet. Its "
            "work is kept: send another message in the session, or raise the limit and retry "
            "the run.",
        )

    if limits.turns and usage.of_family(tx, run.id).turns > limits.turns:
        raise used_up("turn_limit_exceeded", f"{limits.turns:,} model calls")
    if limits.seconds and usage.working_time(tx, run, now) >= limits.seconds:
        raise used_up("time_limit_exceeded", f"{limits.seconds:g} s of work")
