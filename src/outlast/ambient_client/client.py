"""`ambient` and `create_client`. Nothing is imported, read or opened before it is used."""

from functools import cached_property
from typing import TYPE_CHECKING, Self

from outlast.connect.client import Connection
from outlast.core.contract import Contract
from outlast.core.ids import checked_name
from outlast.services.scope import AMBIENT, ClientConfig, PlatformSource, Scope

if TYPE_CHECKING:
    from outlast_connections import Connections  # The stub that `outlast dev` writes.

    from outlast.ambient_client.ai import Ai
    from outlast.rag.service import Rag
    from outlast.sandboxes.pool import Pool
    from outlast.services.analytics.service import Analytics
    from outlast.services.app_database.service import AuthorDatabase
    from outlast.services.approvals.service import Approvals
    from outlast.services.config import Config
    from outlast.services.prompts import Prompts
    from outlast.services.secrets.service import Secrets
    from outlast.services.settings import Settings
    from outlast.services.storage import Storage
    from outlast.services.workflows import Workflows


class AmbientClient:
    def __init__(self, source: PlatformSource, agent: str | None = None) -> None:
        self._source = source
        self._agent = agent

    def for_agent(self, name: str) -> "AmbientClient":
        """This client, on an agent's config, secrets, prompts and objects."""
        return AmbientClient(self._source, checked_name("an agent", name))

    @property
    def contract(self) -> Contract | None:
        """The latest contract that was fetched. This never fetches one."""
        platform = self._source.peek()
        return platform.handshake.latest if platform else None

    @cached_property
    def ai(self) -> "Ai":
        from outlast.ambient_client.ai import Ai

        return Ai(self._scope)

    @cached_property
    def analytics(self) -> "Analytics":
        from outlast.services.analytics.service import Analytics

        return Analytics(self._scope)

    @cached_property
    def approval(self) -> "Approvals":
        from outlast.services.approvals.service import Approvals

        return Approvals(self._scope)

    @cached_property
    def config(self) -> "Config":
        from outlast.services.config import Config

        return Config(self._scope)

    @property
    def connection(self) -> "Connections":
        """Call it with a connection's id, for that connection's operations."""
        return lambda id: Connection(self._source, id)

    def sandboxes(self, name: str = "default") -> "Pool":
        """The pool of sandboxes that a binding names."""
        from outlast.sandboxes.pool import Pool

        return Pool(self._scope, name)

    @cached_property
    def database(self) -> "AuthorDatabase":
        from outlast.services.app_database.service import AuthorDatabase

        return AuthorDatabase(self._scope)

    @cached_property
    def prompts(self) -> "Prompts":
        from outlast.services.prompts import Prompts

        return Prompts(self._scope)

    @cached_property
    def rag(self) -> "Rag":
        from outlast.rag.service import Rag

        return Rag(self._scope)

    @cached_property
    def secrets(self) -> "Secrets":
        from outlast.services.secrets.service import Secrets

        return Secrets(self._scope)

    @cached_property
    def settings(self) -> "Settings":
        from outlast.services.settings import Settings

        return Settings(self._scope)

    @cached_property
    def storage(self) -> "Storage":
        from outlast.services.storage import Storage

        return Storage(self._scope)

    @cached_property
    def workflows(self) -> "Workflows":
        from outlast.services.workflows import Workflows

        return Workflows(self._scope)

    async def close(self) -> None:
        """Close what this client opened itself. A runtime's connections are the runtime's."""
        if (platform := self._source.own) and platform.engine is None:
            self._source.own = None
            await platform.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    @property
    def _scope(self) -> "Scope":
        return Scope(self._source, self._agent)


ambient = AmbientClient(AMBIENT)
"""The data plane, from any tool, step or script."""


def create_client(config: ClientConfig | None = None) -> AmbientClient:
    """Another client, for a script or a test. Unset fields come from the environment."""
    return AmbientClient(PlatformSource(config or {}))
