"""`runtime.keys`: who may call a server."""

import builtins
from collections.abc import Sequence

from pydantic import ValidationError

from outlast.auth import keys
from outlast.auth.keys import Key, KeyRights, KeyScope, NewKey
from outlast.core.clock import Clock
from outlast.core.durations import Duration, later, seconds_or_none
from outlast.core.errors import OutlastError, explain
from outlast.db.database import Database


class Keys:
    """Manages the API keys of a deployment."""

    def __init__(self, database: Database, clock: Clock, *, is_command: bool = False) -> None:
        """`is_command` is for `outlast keys`, whose user holds the database itself."""
        self._database, self._clock, self._is_command = database, clock, is_command

    async def create(
        self,
        name: str,
        *,
        scope: KeyScope,
        agents: Sequence[str] = (),
        workflows: Sequence[str] = (),
        roles: Sequence[str] = (),
        may_approve: bool = False,
        on_behalf: bool = False,
        expires_in: Duration | None = None,
    ) -> NewKey:
        """Create an API key. Its secret is in the result's `key`, and cannot be read again later.

        Args:
            name: A name that no other key in use has. The audit log shows it.
            scope: `"operator"` may do everything and `"viewer"` may read everything. `"chat"` may
                talk to agents, and `"workflow"` may use only `workflows`.
            agents: For a chat key, the agents that it may use. By default, all non-internal ones.
            workflows: The workflows whose runs it may start, follow and signal.
            roles: The key's roles.
            may_approve: For a chat or workflow key, whether it may answer its runs' approvals.
            on_behalf: Whether it may name a person in `x-outlast-on-behalf-of`, and act for them.
            expires_in: How long it works, such as `"90d"`. By default, until it is revoked.
        """
        if scope == "deploy" and not self._is_command:
            problem = (
                "A key that deploys can run any code, so only `outlast keys create` makes one."
            )
            raise OutlastError("forbidden", problem)
        try:
            lifetime = seconds_or_none(expires_in)
            rights = KeyRights.model_validate(
                {
                    "scope": scope,
                    "agents": agents,
                    "workflows": workflows,
                    "roles": roles,
                    "may_approve": may_approve,
                    "on_behalf": on_behalf,
                    "expires_at": None if lifetime is None else later(self._clock.now(), lifetime),
                }
            )
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise OutlastError("request_invalid", f"The key cannot be made. {cause}") from None
        return await self._database.write(keys.create, name, rights)

    async def list(self) -> builtins.list[Key]:
        """Return all keys, including revoked keys, oldest first. Secrets are not included."""
        return await self._database.read(keys.every)

    async def revoke(self, name: str) -> Key:
        """Revoke a key by its name or id. Every server refuses it, and ends its open requests."""
        return await self._database.write(keys.revoke, name)

    async def release(self, name: str) -> Key:
        """Enable a key, by its name or id, that was put on hold when a backup was restored."""
        return await self._database.write(keys.release, name)
