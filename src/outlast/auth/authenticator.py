"""Authenticates callers by an API key, or by the cookie of an operator who has signed in."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from datetime import timedelta

from outlast.auth import keys
from outlast.auth.keys import Key
from outlast.auth.rate_limit import RateLimiter
from outlast.core.callers import Credential, actor
from outlast.core.clock import Clock
from outlast.core.errors import OutlastError
from outlast.db.database import Database
from outlast.engine.store import runs

COOKIE = "outlast_sign_in"
SIGNED_IN_FOR = timedelta(hours=12)
FAILED_SIGN_INS = 10
"""How many failed sign-ins one address may make in a minute."""
RECHECK = 0.5
"""Seconds between checks that the key of an open request is still valid."""


class Authenticator:
    def __init__(self, database: Database, clock: Clock, requests_per_minute: int) -> None:
        self._store, self._clock = database, clock
        self._requests = RateLimiter(requests_per_minute, "requests with one key")
        self._failures = RateLimiter(FAILED_SIGN_INS, "failed sign-ins")
        self._checked: dict[str, tuple[float, bool]] = {}
        """When each key with an open request was last looked up, and whether it worked."""

    async def admit(self, secret: str | None, cookie: str | None) -> Credential:
        if secret:
            key = await self._find(keys.with_secret, secret)
        else:
            key = await self._find(keys.signed_in, cookie, self._clock.now()) if cookie else None
        if key is None:
            problem = (
                "That key is unknown, revoked, or held since a restore."
                if secret
                else "This server needs a key."
            )
            advice = "Send one as a bearer token. `outlast keys create` makes one."
            raise OutlastError("unauthorized", f"{problem} {advice}")
        self._requests.take(key.id)
        return key.caller

    async def until_revoked(self, key_id: str) -> None:
        """Return when the key stops working. Its open requests share one lookup per interval."""
        works = True
        while works:
            await asyncio.sleep(RECHECK)
            at, works = self._checked.get(key_id, (-math.inf, True))
            if time.monotonic() - at >= RECHECK:
                self._checked[key_id] = time.monotonic(), works
                with contextlib.suppress(OutlastError):  # The database is unavailable.
                    works = await self._store.read(keys.working, key_id)
                    self._checked[key_id] = time.monotonic(), works

    async def sign_in(self, secret: str, address: str) -> str:
        """Sign in with an operator's key, and return the value for the cookie."""
        self._failures.take(address)
        key, now = await self._find(keys.with_secret, secret), self._clock.now()
        if key is None or key.scope != "operator":
            raise OutlastError("unauthorized", "That is not an operator's key, or it is revoked.")
        self._failures.give_back(address)
        actor.set(key.name)
        return await self._store.write(keys.sign_in, key, now, now + SIGNED_IN_FOR)

    async def sign_out(self, cookie: str) -> None:
        await self._store.write(keys.sign_out, cookie)

    async def _find(self, query: Callable[..., Key | None], *arguments: object) -> Key | None:
        try:
            return await self._store.read(query, *arguments)
        except OutlastError as error:  # Hide the database's address from an unauthenticated caller.
            raise OutlastError(error.code, "The database does not answer.") from None

    async def require_own(self, caller: Credential, run_id: str) -> None:
        """Raise `run_not_found` unless the caller owns the run or is an operator."""
        if not caller.is_operator:
            root = (await self._store.read(runs.lineage, run_id))[-1]
            if not caller.owns(root.key_id):
                raise OutlastError("run_not_found", f"There is no run {run_id[:200]!r}.")
