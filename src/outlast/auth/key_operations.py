"""`runtime.keys`: who may call a server."""

import builtins
from collections.abc import Sequence

from outlast.auth import keys
from outlast.auth.keys import Key, KeyScope, NewKey
from outlast.db.database import Database


class Keys:
    """Manages the API keys of a deployment."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def create(
        self, name: str, *, scope: KeyScope, agents: Sequence[str] = (), may_approve: bool = False
    ) -> NewKey:
        """Create an API key. Its secret is in the result's `key`, and cannot be read again later.

        Args:
            name: A name that no other key in use has. The audit log shows it.
            scope: `"operator"` for a key that may do everything, or `"chat"` for a limited key.
            agents: For a chat key, the agents that it may use. By default, all non-internal ones.
            may_approve: For a chat key, whether it may answer approvals.
        """
        return await self._database.write(keys.create, name, scope, agents, may_approve)

    async def list(self) -> builtins.list[Key]:
        """Return all keys, including revoked keys, oldest first. Secrets are not included."""
        return await self._database.read(keys.every)

    async def revoke(self, name: str) -> Key:
        """Revoke a key by its name or id. Every server refuses it, and ends its open requests."""
        return await self._database.write(keys.revoke, name)

    async def release(self, name: str) -> Key:
        """Enable a key, by its name or id, that was put on hold when a backup was restored."""
        return await self._database.write(keys.release, name)
