"""`runtime.keys`: who may call a server."""

import builtins
from collections.abc import Sequence

from outlast.auth import keys
from outlast.auth.keys import Key, KeyScope, NewKey
from outlast.db.database import Database


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def create(
        self, name: str, *, scope: KeyScope, agents: Sequence[str] = (), may_approve: bool = False
    ) -> NewKey:
        """`agents` and `may_approve` are for a chat key. An operator's key may do everything."""
        return await self._database.write(keys.create, name, scope, agents, may_approve)

    async def list(self) -> builtins.list[Key]:
        return await self._database.read(keys.every)

    async def revoke(self, name: str) -> Key:
        """By its name or id. At every server it fails at once, and its open requests end."""
        return await self._database.write(keys.revoke, name)

    async def release(self, name: str) -> Key:
        """Let a key work again that a restore has held."""
        return await self._database.write(keys.release, name)
