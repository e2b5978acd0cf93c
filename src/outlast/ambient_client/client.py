"""`ambient` and `create_client`. Nothing is imported, read or opened before it is used."""

from functools import cached_property
from typing import TYPE_CHECKING, Self

from outlast.connect.client import Connection
from outlast.core.callers import Caller, Partition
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
    """The type of `ambient`, and of what `create_client` returns. It holds all the services."""

    def __init__(
        self, source: PlatformSource, agent: str | None = None, partition: Partition | None = None
    ) -> None:
        self._source = source
        self._agent = agent
        self._partition = partition

    def for_agent(self, name: str) -> "AmbientClient":
        """Return a client that uses this agent's config, secrets, prompts and objects.

        Code that runs inside an agent cannot use the data of another agent.
        """
        return AmbientClient(self._source, checked_name("an agent", name), self._partition)

    def for_tenant(self, tenant: str) -> "AmbientClient":
        """Return a client that acts for a tenant, as when you load the tenant's documents.

        Its config, secrets, buckets and collections are the tenant's own, and so are the runs that
        it starts. A run of one tenant cannot use the data of another.
        """
        return AmbientClient(self._source, self._agent, Partition(tenant))

    def for_user(self, user: str, *, tenant: str | None = None) -> "AmbientClient":
        """Like `for_tenant`, with one person's buckets, collections and runs."""
        return AmbientClient(self._source, self._agent, Caller(user, tenant).partition)

    @property
    def contract(self) -> Contract | None:
        """The runtime's version and capabilities as last fetched, or None. Makes no request."""
        platform = self._source.peek()
        return platform.handshake.latest if platform else None

    @cached_property
    def ai(self) -> "Ai":
        """Model calls: chat completions, embeddings, images and the list of models."""
        from outlast.ambient_client.ai import Ai

        return Ai(self._scope)

    @cached_property
    def analytics(self) -> "Analytics":
        """Record your own events, and count or sum them."""
        from outlast.services.analytics.service import Analytics

        return Analytics(self._scope)

    @cached_property
    def approval(self) -> "Approvals":
        """Ask a person for approval without suspending the run."""
        from outlast.services.approvals.service import Approvals

        return Approvals(self._scope)

    @cached_property
    def config(self) -> "Config":
        """Versioned config values, which can change without a deploy."""
        from outlast.services.config import Config

        return Config(self._scope)

    @property
    def connection(self) -> "Connections":
        """Call this with a connection's id to get an object whose methods are its operations.

        Unlike the other services, a connection raises its errors and returns no `Result`.

        Example:
            await ambient.connection("mail").send_mail(to="ada@example.com", subject="Hello")
        """
        return lambda id: Connection(self._source, id)

    def sandboxes(self, name: str = "default") -> "Pool":
        """Return a pool of sandboxes, in which commands run isolated.

        Args:
            name: The name of a `[sandboxes.NAME]` table in `outlast.toml`. The pool `default` needs
                no table.
        """
        from outlast.sandboxes.pool import Pool

        return Pool(self._scope, name)

    @cached_property
    def database(self) -> "AuthorDatabase":
        """Async SQLAlchemy sessions on your own tables."""
        from outlast.services.app_database.service import AuthorDatabase

        return AuthorDatabase(self._scope)

    @cached_property
    def prompts(self) -> "Prompts":
        """Versioned prompts: read, edit, publish and roll back."""
        from outlast.services.prompts import Prompts

        return Prompts(self._scope)

    @cached_property
    def rag(self) -> "Rag":
        """Ingest documents into collections, and search them."""
        from outlast.rag.service import Rag

        return Rag(self._scope)

    @cached_property
    def secrets(self) -> "Secrets":
        """Values that are stored encrypted, such as API keys."""
        from outlast.services.secrets.service import Secrets

        return Secrets(self._scope)

    @cached_property
    def settings(self) -> "Settings":
        """The workspace's settings, such as its default models. Code can only read them."""
        from outlast.services.settings import Settings

        return Settings(self._scope)

    @cached_property
    def storage(self) -> "Storage":
        """Object storage: files in buckets."""
        from outlast.services.storage import Storage

        return Storage(self._scope)

    @cached_property
    def workflows(self) -> "Workflows":
        """Start and schedule workflows by name. This also works in workflow code."""
        from outlast.services.workflows import Workflows

        return Workflows(self._scope)

    async def close(self) -> None:
        """Close the connections that this client opened. Those of a runtime stay open."""
        if (platform := self._source.own) and platform.engine is None:
            self._source.own = None
            await platform.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    @property
    def _scope(self) -> "Scope":
        return Scope(self._source, self._agent, self._partition)


ambient = AmbientClient(AMBIENT)
"""The client for all services. Use it from any tool, step or script, with no setup.

Most methods return a `Result`: check its `error`, or call `unwrap()`. Workflow code may use only
`ambient.workflows`. Call the other services from a step.
"""


def create_client(config: ClientConfig | None = None) -> AmbientClient:
    """Create a client with its own configuration, for a script or a test.

    Nothing is opened until the first call, which needs a running runtime at `url`. Close the
    client with `async with` or `close()`.

    Args:
        config: Fields that override the environment variables, such as `url` or `api_key`.
            `workspace` is the workspace's folder, by default the current folder.

    Example:
        async with create_client({"workspace": "shop"}) as client:
            limit = (await client.config.get("refund_limit", int)).unwrap()
    """
    return AmbientClient(PlatformSource(config or {}))
