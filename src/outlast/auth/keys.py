"""API keys and the Studio's sign-ins. Both are long and random, so a plain hash keeps them safe."""

from collections.abc import Sequence
from datetime import datetime
from secrets import token_hex, token_urlsafe
from typing import Literal

import sqlalchemy as sa

from outlast.auth.tables import keys, sign_ins
from outlast.core.callers import CODE, Credential
from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.core.ids import checked_label, digest
from outlast.db import audit, markers
from outlast.db.database import Tx, database_time, lock
from outlast.db.rows import first

KeyScope = Literal["chat", "operator"]

_in_use = keys.c.revoked_at.is_(None)
_works = _in_use & keys.c.held_at.is_(None)
_WITH_HASH = keys.select().where(keys.c.hash == sa.bindparam("hash"), _works)
_SERVED = "served"


class Key(Record):
    id: str
    name: str
    scope: KeyScope
    agents: list[str]
    may_approve: bool
    created_at: datetime
    revoked_at: datetime | None = None
    held_at: datetime | None = None
    """Set by a restore, because the key may have been revoked after the backup."""

    @property
    def caller(self) -> Credential:
        return Credential(
            name=self.name,
            key_id=self.id,
            is_operator=self.scope == "operator",
            may_approve=self.may_approve,
            agents=tuple(self.agents),
        )


class NewKey(Key):
    key: str
    """The secret. Only its hash is stored, so it cannot be read again."""


def create(tx: Tx, name: str, scope: KeyScope, agents: Sequence[str], may_approve: bool) -> NewKey:
    checked_label("A key's name", name, "request_invalid")
    if scope == "operator" and agents:
        raise OutlastError("request_invalid", "Only a chat key can be limited to some agents.")
    lock(tx, ["keys"])
    if name == CODE.name or _find(tx, keys.c.name == name):
        raise OutlastError("key_exists", f"The name {name!r} is in use. Choose another.")
    new = NewKey(
        id=f"key_{token_hex(6)}",
        name=name,
        scope=scope,
        agents=[checked_label("An agent's name", agent, "request_invalid") for agent in agents],
        may_approve=may_approve or scope == "operator",
        created_at=database_time(tx),
        key=f"olk_{token_urlsafe(32)}",
    )
    tx.execute(keys.insert(), new.model_dump(exclude={"key"}) | {"hash": digest(new.key)})
    audit.record(tx, "key.created", f"{name} ({scope})")
    return new


def every(tx: Tx) -> list[Key]:
    rows = tx.execute(keys.select().order_by(keys.c.created_at, keys.c.name)).mappings()
    return [Key.model_validate(row) for row in rows]


def revoke(tx: Tx, name: str) -> Key:
    if (key := _find(tx, keys.c.name == name) or _find(tx, keys.c.id == name)) is None:
        raise OutlastError("key_not_found", f"No key {name!r:.200} is in use.")
    now = database_time(tx)
    tx.execute(keys.update().where(keys.c.id == key.id).values(revoked_at=now))
    audit.record(tx, "key.revoked", key.name)
    return key.model_copy(update={"revoked_at": now})


def hold_all(tx: Tx, now: datetime) -> None:
    tx.execute(keys.update().where(_works).values(held_at=now))


def release(tx: Tx, name: str) -> Key:
    if (key := _find(tx, keys.c.name == name) or _find(tx, keys.c.id == name)) is None:
        raise OutlastError("key_not_found", f"No key {name!r:.200} is in use.")
    tx.execute(keys.update().where(keys.c.id == key.id).values(held_at=None))
    audit.record(tx, "key.released", key.name)
    return key.model_copy(update={"held_at": None})


def working(tx: Tx, id: str) -> bool:
    return bool(tx.scalar(sa.select(keys.c.id).where(keys.c.id == id, _works)))


def note_served(tx: Tx) -> None:
    markers.put(tx, _SERVED)


def are_in_use(tx: Tx) -> bool:
    """Whether this database has ever had a key, or been used by a server that requires keys."""
    return bool(markers.get(tx, _SERVED) or tx.scalar(sa.select(keys.c.id).limit(1)))


def with_secret(tx: Tx, secret: str) -> Key | None:
    return first(tx, Key, _WITH_HASH, {"hash": digest(secret)})


def sign_in(tx: Tx, key: Key, now: datetime, until: datetime) -> str:
    """Create a token for a cookie, so that no browser stores the key itself."""
    token = token_urlsafe(32)
    tx.execute(sign_ins.delete().where(sign_ins.c.expires_at <= now))
    tx.execute(sign_ins.insert(), {"hash": digest(token), "key_id": key.id, "expires_at": until})
    audit.record(tx, "key.signed_in", key.name)
    return token


def signed_in(tx: Tx, token: str, now: datetime) -> Key | None:
    valid = (sign_ins.c.hash == digest(token)) & (sign_ins.c.expires_at > now)
    return _find(tx, keys.c.id.in_(sa.select(sign_ins.c.key_id).where(valid)) & _works)


def sign_out(tx: Tx, token: str) -> None:
    this = sign_ins.delete().where(sign_ins.c.hash == digest(token))
    if key := _find(tx, keys.c.id == tx.scalar(this.returning(sign_ins.c.key_id))):
        tx.info["actor"] = key.name  # Signing out needs no valid sign-in, so nobody was admitted.
        audit.record(tx, "key.signed_out", key.name)


def _find(tx: Tx, which: sa.ColumnElement[bool]) -> Key | None:
    return first(tx, Key, keys.select().where(which, _in_use))
