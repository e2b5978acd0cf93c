"""Whether a run that the deployed code does not fit may finish on its own release."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from outlast.core.errors import OutlastError
from outlast.core.runs import OnChange, RunKind
from outlast.db.transaction import Tx
from outlast.durable.instance import Program
from outlast.durable.nondeterminism import NondeterminismError
from outlast.engine.store import runs
from outlast.releases import store

_NO_RELEASE = "It has no release, because it last ran before they were stored, or in development."


@dataclass(frozen=True)
class Deployed:
    """The code that has replaced the run's own."""

    programs: Mapping[tuple[RunKind, str], Program]
    on_change: OnChange
    release: str | None


def release_for(tx: Tx, run_id: str, deployed: Deployed, divergence: NondeterminismError) -> str:
    """Return the release on which the run goes on, or raise the error that blocks it."""
    run = runs.row_of(tx, run_id, only=["kind", "name", "release", "keeps_release"])
    id: str | None = run["release"]
    if id and id == deployed.release:
        raise divergence
    if not (
        run["keeps_release"] or _on_change(tx, run["kind"], run["name"], id, deployed) == "pin"
    ):
        raise divergence
    try:
        return _usable(tx, id)
    except OutlastError as error:
        raise divergence.because(error.message) from None


def pin(tx: Tx, run_id: str, now: datetime) -> None:
    run = runs.get(tx, run_id, for_update=True)
    if run.status in ("completed", "cancelled"):
        raise OutlastError("run_state_conflict", f"The run {run_id} has ended.")
    try:
        _usable(tx, run.release)
    except OutlastError as error:
        problem = f"The run {run_id} cannot be pinned. {error.message}"
        raise OutlastError(error.code, problem) from None
    runs.update(tx, run_id, keeps_release=True)
    runs.record_action(tx, "run.pinned", f"{run.name} to {run.release}", run_id)
    if run.status == "blocked":
        runs.signal(tx, run_id, now)


def _on_change(tx: Tx, kind: RunKind, name: str, id: str | None, deployed: Deployed) -> OnChange:
    """The new code has the say. Only for a program that it has removed does the old code."""
    if program := deployed.programs.get((kind, name)):
        return program.policy.on_change or deployed.on_change
    manifest = store.manifest(tx, id) if id else None
    return "pin" if manifest and f"{kind}:{name}" in manifest.pinned else deployed.on_change


def _usable(tx: Tx, id: str | None) -> str:
    if id is None:
        raise OutlastError("release_not_found", _NO_RELEASE)
    store.usable(tx, id).require_packages()
    return id
