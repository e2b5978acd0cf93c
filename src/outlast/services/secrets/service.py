"""`ambient.secrets`: values that are encrypted at rest."""

import builtins
import contextlib
from collections.abc import Sequence
from datetime import datetime

from outlast.core.callers import Partition
from outlast.core.codec import Record
from outlast.core.errors import OutlastError
from outlast.core.ids import checked_label
from outlast.core.secrets import MIN_MASKED, Secret
from outlast.db import audit
from outlast.db.database import lock
from outlast.db.transaction import Tx
from outlast.engine import logs
from outlast.services.platform import Platform
from outlast.services.secrets import store as secrets
from outlast.services.secrets.store import EncryptedSecret
from outlast.services.secrets.vault import Vault, wrong_key
from outlast.services.service import Service, checked_keys, operation, write_operation

MAX_SECRET_BYTES = 64 * 2**10


class SecretInfo(Record):
    """The description of a secret, without its value."""

    name: str
    agent: str | None
    tenant: str | None = None
    updated_at: datetime


class Secrets(Service):
    """Encrypted values. An agent's override the workspace's, and a tenant's both."""

    capability = "secrets.read_write"

    @operation
    async def get(self, name: str) -> Secret:
        """Return a secret. Call its `reveal()` to get the text."""
        return (await self._opened([name]))[name]

    @operation
    async def get_many(self, names: Sequence[str]) -> dict[str, Secret]:
        """Return all these secrets by name, or an error that names the missing secrets."""
        return await self._opened(checked_keys(names))

    @operation
    async def list(self) -> builtins.list[SecretInfo]:
        """List the secrets that the caller can read, without their values."""
        found = await self._store.read(secrets.of, self._scope.levels)
        return [_info(sealed) for sealed in found.values()]

    @write_operation
    async def set(self, name: str, value: str) -> SecretInfo:
        """Add or replace one of the caller's own secrets."""
        owner, now = self._scope.levels[-1], self._now
        checked_label("A secret's name", name, "request_invalid")
        plain = _checked(value)

        def put(tx: Tx) -> EncryptedSecret:
            sealed = Vault(self._platform.keys.all()).put(tx, owner, name, plain, now)
            audit.record_owned(tx, "secret.set", owner, name)
            return sealed

        return _info(await self._store.write(put))

    @write_operation
    async def remove(self, name: str) -> None:
        """Delete one of the caller's own secrets. The error is `secrets_not_found` if absent."""
        if not await self._store.write(secrets.remove, self._scope.levels[-1], name):
            raise OutlastError(
                "secrets_not_found", f"There is no secret {name!r:.200} at that level."
            )

    async def _opened(self, names: Sequence[str]) -> dict[str, Secret]:
        found = await self._store.read(secrets.of, self._scope.levels, names)
        if missing := [name for name in names if name not in found]:
            raise OutlastError(
                "secrets_not_found",
                f"There is no secret {', '.join(map(repr, missing)):.500}. Set one with "
                "`outlast secrets set NAME`.",
            )
        logs.install()  # Mask secrets in logs. A script has no runtime to set this up.
        vault = Vault(self._platform.keys.all())
        return {name: Secret(name, vault.open(found[name]).decode()) for name in names}


async def every_value(platform: Platform, partition: Partition | None) -> builtins.list[str]:
    """The secrets that a run for this person could have seen, so that they can be masked."""

    def read(tx: Tx) -> builtins.list[EncryptedSecret]:
        return secrets.visible_to(tx, partition)

    if not (sealed := await platform.store.read(read)):
        return []
    vault = Vault(platform.keys.all())
    values = (vault.open(each).decode(errors="replace") for each in sealed)
    return [value for value in values if len(value) >= MIN_MASKED]


async def rotate_key(platform: Platform) -> int:
    """Encrypt all secrets with the newest key in one transaction. Returns how many changed."""
    await platform.enter(Secrets.capability)

    def rotate(tx: Tx) -> int:
        lock(tx, ["secrets"])
        if strange := secrets.not_under(tx, Vault(platform.keys.all()).key_ids):
            raise wrong_key(strange[0])
        platform.keys.rotate()
        vault = Vault(platform.keys.all())
        stale = secrets.not_under(tx, vault.key_ids[:1])
        for old in stale:
            secrets.put(tx, vault.seal(old.owner, old.name, vault.open(old), old.updated_at))
        audit.record(tx, "secret.rotated", f"{len(stale)} secrets")
        return len(stale)

    return await platform.store.write(rotate)


def _checked(value: object) -> bytes:
    with contextlib.suppress(UnicodeEncodeError):
        if isinstance(value, str) and 0 < len(value.encode()) <= MAX_SECRET_BYTES:
            return value.encode()
    raise OutlastError("request_invalid", "A secret's value must be text of 1 byte to 64 KiB.")


def _info(sealed: EncryptedSecret) -> SecretInfo:
    partition, agent = Partition.split(sealed.owner)
    tenant = partition.tenant if partition else None
    return SecretInfo(
        name=sealed.name, agent=agent or None, tenant=tenant, updated_at=sealed.updated_at
    )
