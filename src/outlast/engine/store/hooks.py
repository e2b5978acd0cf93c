"""Hook tokens: which run listens on each, and the values that arrived before it did."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

import sqlalchemy as sa

from outlast.core.callers import Partition, own_id
from outlast.core.codec import Encoded, Json
from outlast.core.credentials import Reach
from outlast.core.errors import OutlastError
from outlast.core.fingerprints import fingerprint
from outlast.core.ids import digest
from outlast.core.runs import Wait
from outlast.db import markers, partitions
from outlast.db.database import lock
from outlast.db.rows import add_new
from outlast.db.transaction import Tx
from outlast.engine.store import runs, waits
from outlast.engine.tables import hook_owners, hook_values
from outlast.engine.tables import waits as table

KEPT_FOR = timedelta(days=7)
MAX_KEPT = 1_000

_DISOWN = (
    hook_owners.delete().where(hook_owners.c.run_id == runs.RUN).returning(hook_owners.c.token)
)


@dataclass(frozen=True)
class Delivery:
    """A value that has been posted to a hook."""

    token: str
    tenant: str | None
    value: Json
    exact: Json
    by: str | None
    key: str | None
    """The sender's idempotency key. If it is set, it alone decides whether this is a duplicate."""
    reach: Reach | None = None
    """The runs that the sender may signal. None means all."""

    @property
    def address(self) -> str:
        return address(self.token, self.tenant)


class Duplicate(Exception):
    """The delivery repeats an earlier one, and is dropped."""


def address(token: str, tenant: str | None) -> str:
    """Each tenant has its own tokens. No token has a line break."""
    return token if tenant is None else f"{token}\n{tenant}"


def lock_key(wait: Wait) -> str:
    return address(wait.token or "", wait.tenant if wait.kind == "hook" else None)


def offer(tx: Tx, delivery: Delivery, now: datetime) -> Wait | None:
    """Return the open wait for a value. If there is none, keep the value for the next wait."""
    _require_new(tx, delivery, now)
    _require_reached(tx, delivery)
    if (wait := _listening(tx, delivery, now)) is None:
        _keep(tx, delivery, now)
    return wait


def between_waits(tx: Tx, delivery: Delivery, now: datetime) -> str | None:
    """The run that has waited on a token, if it does not wait on it now."""
    _require_reached(tx, delivery)
    return None if _listening(tx, delivery, now) else owner_of(tx, delivery.address)


def _listening(tx: Tx, delivery: Delivery, now: datetime) -> Wait | None:
    its = (table.c.token == delivery.token) & (table.c.tenant == delivery.tenant)
    return next(iter(waits.where(tx, table.c.kind == "hook", its, waits.open_at(now))), None)


def _require_reached(tx: Tx, delivery: Delivery) -> None:
    owner = owner_of(tx, delivery.address) if delivery.reach else None
    if owner and delivery.reach and not delivery.reach.covers(runs.lineage(tx, owner)[-1]):
        raise OutlastError("wait_not_found", f"No run of yours has the hook {delivery.token!r}.")


def consume(tx: Tx, delivery: Delivery, run_id: str, now: datetime) -> None:
    """Record that a run has received a value. Call it in the transaction that closes the wait."""
    _require_new(tx, delivery, now)
    _note_key(tx, delivery, now)
    _note_consumer(tx, delivery.address, delivery.value, run_id, now)


def keep_for(tx: Tx, wait: Wait, delivery: Delivery, now: datetime) -> None:
    """Keep a value that this process cannot validate, and signal the run to validate it."""
    _require_new(tx, delivery, now)
    _keep(tx, delivery, now)
    runs.signal(tx, wait.run_id, now)


def _keep(tx: Tx, delivery: Delivery, now: datetime) -> None:
    token, reach = delivery.address, delivery.reach
    kept = sa.select(sa.func.count()).where(_kept(token, now))
    if tx.execute(kept).scalar_one() >= MAX_KEPT:
        problem = f"{MAX_KEPT:,} values already wait on the hook {delivery.token!r}, unread."
        raise OutlastError("hook_backlog_full", problem)
    row = {"token": token, "value": delivery.value, "exact": delivery.exact, "sent_by": delivery.by}
    whose = partitions.values((reach and reach.partition) or Partition.of(delivery.tenant))
    tx.execute(hook_values.insert(), row | whose | {"reach": reach, "expires_at": now + KEPT_FOR})
    _note_key(tx, delivery, now)


def _require_new(tx: Tx, delivery: Delivery, now: datetime) -> None:
    """Raise `Duplicate` if the delivery repeats an earlier one.

    Without an idempotency key, an unfinished run may receive the same value many times, but a later
    run on the same token must not receive that value again.
    """
    lock(tx, [delivery.address])
    if delivery.key is not None:
        if earlier := markers.get(tx, _key_marker(delivery), now):
            if earlier != fingerprint(delivery.value):
                problem = "That key has already brought this hook another value. Use a new one."
                raise OutlastError("idempotency_conflict", problem)
            raise Duplicate
        return
    consumer = markers.get(tx, _value_marker(delivery.address, delivery.value), now)
    if consumer and consumer != owner_of(tx, delivery.address):
        raise Duplicate


def _note_key(tx: Tx, delivery: Delivery, now: datetime) -> None:
    if delivery.key is not None:
        markers.put(tx, _key_marker(delivery), fingerprint(delivery.value), now + KEPT_FOR)


def _note_consumer(tx: Tx, token: str, value: Json, run_id: str, now: datetime) -> None:
    markers.put(tx, _value_marker(token, value), run_id, now + KEPT_FOR)


def _key_marker(delivery: Delivery) -> str:
    key = own_id(delivery.key or "", delivery.reach.partition if delivery.reach else None)
    return f"hook key {digest(delivery.address, key)}"


def _value_marker(token: str, value: Json) -> str:
    return f"hook value {digest(token, fingerprint(value))}"


def give_back(tx: Tx, wait_id: str, now: datetime) -> None:
    """Keep the value of an answered wait that the code abandoned, for the hook's next wait."""
    for wait in waits.where(tx, table.c.id == wait_id, table.c.status == "answered"):
        # A negative number sorts before the values that came later, and is never generated.
        number = tx.execute(sa.select(table.c.number).where(table.c.id == wait_id)).scalar_one()
        row = {
            "token": lock_key(wait),
            "tenant": wait.tenant,
            "value": wait.answer,
            "exact": wait.exact,
            "sent_by": wait.answered_by,
        }
        tx.execute(hook_values.insert(), {**row, "number": -number, "expires_at": now + KEPT_FOR})


def listen(tx: Tx, wait: Wait, check: Callable[[Encoded], Encoded], now: datetime) -> list[str]:
    """Claim the token for an open wait, and answer the wait with the oldest kept value that fits.

    The caller has locked the token. A value that does not fit is left to expire. Returns a message
    for each such value.
    """
    token = lock_key(wait)
    claim = {"token": token, "run_id": wait.run_id}
    add_new(tx, hook_owners, claim)
    if (owner := owner_of(tx, token)) != wait.run_id:
        reason = (
            f"The run {owner} already listens on the hook {wait.token!r}. Use a token of your own."
        )
        waits.refuse(tx, wait, OutlastError("hook_taken", reason))
        return []
    problems = []
    oldest_first = hook_values.select().where(_kept(token, now)).order_by(hook_values.c.number)
    for kept in tx.execute(oldest_first).all():
        if kept.reach and not Reach(**kept.reach).covers(runs.lineage(tx, wait.run_id)[-1]):
            continue
        try:
            value = check(Encoded(kept.value, kept.exact))
        except OutlastError as error:
            if kept.passed_by != wait.id:
                this = hook_values.c.number == kept.number
                tx.execute(hook_values.update().where(this).values(passed_by=wait.id))
                problems.append(f"An early value is passed over. {error.message}")
                # Keep the run on its worker, so that it can emit the warning.
                runs.signal(tx, wait.run_id, now)
            continue
        if waits.close(
            tx,
            table.c.id == wait.id,
            "answered",
            now,
            answer=value.json,
            exact=value.exact,
            answered_by=kept.sent_by,
        ):
            tx.execute(hook_values.delete().where(hook_values.c.number == kept.number))
            _note_consumer(tx, token, kept.value, wait.run_id, now)
        runs.signal(tx, wait.run_id, now)
        break
    return problems


def owner_of(tx: Tx, token: str) -> str | None:
    """The unfinished run that has waited on a token."""
    owner: str | None = tx.scalar(
        sa.select(hook_owners.c.run_id).where(hook_owners.c.token == token)
    )
    return owner


def release(tx: Tx, run_id: str) -> None:
    """Free the tokens of a run that has ended. Values that it never read are deleted."""
    for token in tx.scalars(_DISOWN, {"run": run_id}).all():
        tx.execute(hook_values.delete().where(hook_values.c.token == token))


def expire(tx: Tx, now: datetime) -> None:
    tx.execute(hook_values.delete().where(hook_values.c.expires_at <= now))


def _kept(token: str, now: datetime) -> sa.ColumnElement[bool]:
    return (hook_values.c.token == token) & (hook_values.c.expires_at > now)
