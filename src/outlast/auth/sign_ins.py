"""The Studio's sign-ins. A browser gets a token of its own, and never keeps a key."""

import dataclasses
from datetime import datetime, timedelta
from secrets import token_urlsafe

from outlast.auth import keys
from outlast.auth.keys import Key
from outlast.auth.tables import sign_ins
from outlast.core.codec import Record
from outlast.core.credentials import Credential, StaffRole
from outlast.core.ids import digest
from outlast.db import audit
from outlast.db.transaction import Tx

LIFETIME = timedelta(hours=12)


class Attempt(Record):
    """What the browser keeps while it is at the provider. It ties the reply to that browser."""

    state: str
    nonce: str
    code_verifier: str
    back: str


class Staff(Record):
    """Somebody who has signed in through an identity provider."""

    name: str
    role: StaffRole
    roles: list[str]


def add(tx: Tx, who: Key | Staff, now: datetime) -> str:
    """Return the token for the cookie."""
    token = token_urlsafe(32)
    by = {"key_id": who.id} if isinstance(who, Key) else {"key_id": "", "staff": who}
    tx.execute(sign_ins.delete().where(sign_ins.c.expires_at <= now))
    tx.execute(sign_ins.insert(), {"hash": digest(token), "expires_at": now + LIFETIME, **by})
    _record(tx, "signed_in", who)
    return token


def find(tx: Tx, token: str, now: datetime) -> Credential | None:
    valid = (sign_ins.c.hash == digest(token)) & (sign_ins.c.expires_at > now)
    if (row := tx.execute(sign_ins.select().where(valid)).first()) is None:
        return None
    if row.staff is None:
        key = keys.working(tx, row.key_id, now)
        return key.credential if key else None
    staff = Staff(**row.staff)
    credential = Credential.of_staff(staff.name, staff.role)
    return dataclasses.replace(credential, roles=tuple(staff.roles), expires_at=row.expires_at)


def remove(tx: Tx, token: str, now: datetime) -> None:
    this = sign_ins.delete().where(sign_ins.c.hash == digest(token)).returning(sign_ins)
    for row in tx.execute(this).all():
        if who := Staff(**row.staff) if row.staff else keys.working(tx, row.key_id, now):
            _record(tx, "signed_out", who)


def _record(tx: Tx, action: str, who: Key | Staff) -> None:
    tx.actor = who.name  # These requests need no credential, so nobody was admitted.
    audit.record(tx, f"{'key' if isinstance(who, Key) else 'staff'}.{action}", who.name)
