"""Holding the keys, runs and schedules of a restored database until an operator releases them."""

from collections.abc import Sequence
from datetime import datetime

from outlast.auth import keys
from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.core.runs import RESTORE
from outlast.db import audit, markers
from outlast.db.transaction import Tx
from outlast.engine.store import holds as run_holds
from outlast.engine.store import runs, schedules

_PAUSED = "schedules paused by a restore"


class Held(Record):
    """The names of the keys and schedules, and the ids of the runs, that are on hold."""

    keys: list[str]
    runs: list[str]
    schedules: list[str]


def hold_everything(tx: Tx, now: datetime) -> Held:
    """Put all keys, unfinished runs and schedules on hold.

    A restored database does not know what has been revoked or done since its backup.
    """
    run_holds.hold_all(tx, RESTORE, now)
    keys.hold_all(tx, now)
    active = [schedule.name for schedule in schedules.every(tx) if not schedule.paused]
    for name in active:
        schedules.set_paused(tx, name, True, now)
    markers.put(tx, _PAUSED, [*(markers.get(tx, _PAUSED) or []), *active])
    audit.record(tx, "deployment.held", "keys, runs and schedules")
    return still_held(tx)


def still_held(tx: Tx) -> Held:
    paused = markers.get(tx, _PAUSED) or []
    return Held(
        keys=[key.name for key in keys.every(tx) if key.held_at and not key.revoked_at],
        runs=run_holds.held_by(tx, RESTORE),
        schedules=[
            each.name for each in schedules.every(tx) if each.paused and each.name in paused
        ],
    )


def release(tx: Tx, names: Sequence[str] | None, now: datetime) -> Held:
    """Release the named items, or all items if `names` is None. Return what is still held."""
    held = still_held(tx)
    every = [*held.keys, *held.runs, *held.schedules]
    for name in every if names is None else names:
        if name not in every:
            raise OutlastError("not_found", f"Nothing that is held is named {name!r:.200}.")
        if name in held.keys:
            keys.release(tx, name)
        if name in held.runs:
            run_holds.release_run(tx, runs.get(tx, name), now)
        if name in held.schedules:
            schedules.set_paused(tx, name, False, now)
    markers.put(tx, _PAUSED, (left := still_held(tx)).schedules)
    return left
