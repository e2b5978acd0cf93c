"""Looks up keys and sign-ins, limits each credential's rate, and says which runs are its own."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

from outlast.auth import keys, sign_ins
from outlast.auth.keys import Key
from outlast.auth.rate_limit import RateLimiter
from outlast.auth.sign_ins import Staff
from outlast.core.callers import Partition, own_id
from outlast.core.clock import Clock
from outlast.core.credentials import Credential
from outlast.core.errors import OutlastError
from outlast.core.runs import Run, Wait
from outlast.db.database import Database
from outlast.db.transaction import Tx
from outlast.engine.store import runs, waits

T = TypeVar("T")

COOKIE = "outlast_sign_in"
FAILED_SIGN_INS = 10
"""How many failed sign-ins one address may make in a minute."""
RECHECK = 0.5
"""Seconds between checks that the key of an open request is still valid."""


class Authenticator:
    def __init__(self, database: Database, clock: Clock, requests_per_minute: int) -> None:
        self._store, self._clock = database, clock
        self._requests = RateLimiter(
            database, clock, requests_per_minute, "requests with one key or person"
        )
        self._failures = RateLimiter(database, clock, FAILED_SIGN_INS, "failed sign-ins")
        self._checked: dict[str, tuple[float, bool]] = {}
        """When each key with an open request was last looked up, and whether it worked."""

    async def key_with(self, secret: str) -> Key | None:
        return await self._find(keys.with_secret, secret)

    async def signed_in_with(self, cookie: str) -> Credential | None:
        return await self._find(sign_ins.find, cookie)

    async def count_request(self, credential: Credential) -> None:
        """Each person has an allowance of their own, however they come in."""
        await self._requests.take(credential.namespace or credential.name)

    async def until_revoked(self, key_id: str) -> None:
        """Return when the key stops working. Its open requests share one lookup per interval."""
        works = True
        while works:
            await asyncio.sleep(RECHECK)
            at, works = self._checked.get(key_id, (-math.inf, True))
            if time.monotonic() - at >= RECHECK:
                self._checked[key_id] = time.monotonic(), works
                with contextlib.suppress(OutlastError):  # The database is unavailable.
                    works = await self._find(keys.working, key_id) is not None
                    self._checked[key_id] = time.monotonic(), works

    async def sign_in(self, secret: str, address: str) -> str:
        """Sign in with an operator's or a viewer's key, and return the value for the cookie."""
        await self._failures.take(address)
        key = await self.key_with(secret)
        if key is None or not key.credential.staff:
            problem = "That is not an operator's or a viewer's key, or it is revoked or expired."
            raise OutlastError("unauthorized", problem)
        await self._failures.give_back(address)
        return await self._store.write(sign_ins.add, key, self._clock.now())

    async def sign_in_staff(self, staff: Staff) -> str:
        return await self._store.write(sign_ins.add, staff, self._clock.now())

    async def sign_out(self, cookie: str) -> None:
        await self._store.write(sign_ins.remove, cookie, self._clock.now())

    async def own_run(self, credential: Credential, run_id: str) -> Run:
        """Return a run without its values. Another's run raises as if it did not exist.

        A person may also name a run by the id that they, or their tenant's code, chose for it.
        """
        person, ids = credential.partition, [run_id]
        if person and not run_id.startswith("run_"):
            ids[:0] = own_id(run_id, person), own_id(run_id, Partition.of(person.tenant))
        if run := await self._store.read(_first_own, credential, ids):
            return run
        raise OutlastError("run_not_found", f"There is no run {run_id[:200]!r}.")

    async def own_wait(self, credential: Credential, wait_id: str) -> Wait:
        def read(tx: Tx) -> Wait:
            wait = waits.get(tx, wait_id)
            is_own = credential.sees(wait) and _first_own(tx, credential, [wait.run_id])
            if is_own or credential.is_asked_by(wait):
                return wait
            if wait.role and credential.is_in_tenant_of(wait):
                raise OutlastError("forbidden", f"That wait needs the role {wait.role!r}.")
            raise OutlastError("wait_not_found", f"There is no wait {wait_id[:200]!r}.")

        return await self._store.read(read)

    async def root_of(self, wait: Wait) -> Run:
        return (await self._store.read(runs.lineage, wait.run_id))[-1]

    async def _find(self, query: Callable[[Tx, str, datetime], T], text: str) -> T:
        try:
            return await self._store.read_small(query, text, self._clock.now())
        except OutlastError as error:  # Hide the database's address from an unauthenticated caller.
            raise OutlastError(error.code, "The database does not answer.") from None


def _first_own(tx: Tx, credential: Credential, ids: list[str]) -> Run | None:
    for id in dict.fromkeys(ids):
        with contextlib.suppress(OutlastError):
            line = runs.lineage(tx, id)
            if credential.staff or (credential.owns(line[-1]) and not runs.is_trial(tx, id)):
                return line[0]
    return None
