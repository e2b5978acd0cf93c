"""API keys. They are long and random, so a plain hash keeps them safe."""

import dataclasses
from datetime import datetime
from secrets import token_hex, token_urlsafe
from typing import Annotated, Literal

import sqlalchemy as sa
from pydantic import BeforeValidator

from outlast.auth.tables import keys
from outlast.core.callers import checked_roles
from outlast.core.codec import Record
from outlast.core.credentials import CODE, Credential
from outlast.core.errors import OutlastError
from outlast.core.ids import checked_label, digest
from outlast.db import audit, markers
from outlast.db.database import database_time, lock
from outlast.db.rows import first
from outlast.db.transaction import Tx

PREFIX = "olk_"

KeyScope = Literal["chat", "workflow", "viewer", "operator", "deploy"]

_in_use = keys.c.revoked_at.is_(None)
_works = _in_use & keys.c.held_at.is_(None)
_WORKING = keys.select().where(
    _works, keys.c.expires_at.is_(None) | (keys.c.expires_at > sa.bindparam("now"))
)
_WITH_HASH = _WORKING.where(keys.c.hash == sa.bindparam("hash"))
_WITH_ID = _WORKING.where(keys.c.id == sa.bindparam("id"))
_SERVED = "served"

_Names = Annotated[list[str], BeforeValidator(lambda stored: stored or [])]


class KeyRights(Record):
    scope: KeyScope
    agents: _Names = []
    workflows: _Names = []
    roles: _Names = []
    may_approve: bool = False
    on_behalf: Annotated[bool, BeforeValidator(bool)] = False
    expires_at: datetime | None = None

    def check(self) -> None:
        for name in (*self.agents, *self.workflows):
            checked_label("An agent's or a workflow's name", name, "request_invalid")
        checked_roles(self.roles)
        is_staff = self.scope in ("viewer", "operator")
        more = self.workflows or self.roles or self.may_approve or self.on_behalf
        for is_wrong, problem in (
            (self.scope == "deploy" and more, "A key that deploys has no other rights."),
            (self.agents and self.scope != "chat", "Only a chat key can be limited to agents."),
            (self.workflows and is_staff, f"The scope {self.scope} covers every workflow."),
            (self.scope == "workflow" and not self.workflows, "Name the key's workflows."),
            (self.scope == "viewer" and self.may_approve, "A viewer's key cannot approve."),
            (self.scope == "viewer" and self.on_behalf, "A viewer's key cannot act for a person."),
        ):
            if is_wrong:
                raise OutlastError("request_invalid", problem)


class Key(KeyRights):
    id: str
    name: str
    created_at: datetime
    revoked_at: datetime | None = None
    held_at: datetime | None = None
    """Set by a restore, because the key may have been revoked after the backup."""

    def works_at(self, now: datetime) -> bool:
        return not (self.revoked_at or self.held_at or (self.expires_at and self.expires_at <= now))

    @property
    def credential(self) -> Credential:
        if self.scope == "viewer" or self.scope == "operator":
            rights = Credential.of_staff(self.name, self.scope)
        else:
            rights = Credential(
                name=self.name,
                agents=(tuple(self.agents) or None) if self.scope == "chat" else (),
                workflows=tuple(self.workflows),
                may_approve=self.may_approve,
                may_signal=bool(self.workflows),
                may_deploy=self.scope == "deploy",
            )
        return dataclasses.replace(rights, key_id=self.id, roles=tuple(self.roles))


class NewKey(Key):
    key: str
    """The secret. Only its hash is stored, so it cannot be read again."""


def create(tx: Tx, name: str, rights: KeyRights) -> NewKey:
    checked_label("A key's name", name, "request_invalid")
    rights.check()
    lock(tx, ["keys"])
    if name == CODE.name or _find(tx, keys.c.name == name):
        raise OutlastError("key_exists", f"The name {name!r} is in use. Choose another.")
    new = NewKey(
        id=f"key_{token_hex(6)}",
        name=name,
        created_at=database_time(tx),
        key=f"{PREFIX}{token_urlsafe(32)}",
        may_approve=rights.may_approve or rights.scope == "operator",
        **rights.model_dump(exclude={"may_approve"}),
    )
    tx.execute(keys.insert(), new.model_dump(exclude={"key"}) | {"hash": digest(new.key)})
    audit.record(tx, "key.created", f"{name} ({new.scope})")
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


def working(tx: Tx, id: str, now: datetime) -> Key | None:
    return first(tx, Key, _WITH_ID, {"id": id, "now": now})


def note_served(tx: Tx) -> None:
    markers.put(tx, _SERVED)


def are_in_use(tx: Tx) -> bool:
    """Whether this database has ever had a key, or been used by a server that requires keys."""
    return bool(markers.get(tx, _SERVED) or tx.scalar(sa.select(keys.c.id).limit(1)))


def with_secret(tx: Tx, secret: str, now: datetime) -> Key | None:
    return first(tx, Key, _WITH_HASH, {"hash": digest(secret), "now": now})


def _find(tx: Tx, which: sa.ColumnElement[bool]) -> Key | None:
    return first(tx, Key, keys.select().where(which, _in_use))
