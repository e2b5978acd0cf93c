"""Finding, at each call, the platform and the owner that go with the calling code."""

import os
from typing import TYPE_CHECKING, TypedDict, cast

from outlast.core.errors import OutlastError, UsageError
from outlast.durable.scope import current, current_step, open_runners, require_step

if TYPE_CHECKING:
    from outlast.services.platform import Platform


class ClientConfig(TypedDict, total=False):
    """Each field but `workspace` stands for a configuration variable, and beats it."""

    workspace: str | os.PathLike[str]
    url: str
    api_key: str
    data_dir: str | os.PathLike[str]
    database_url: str
    app_database_url: str
    storage_url: str
    s3_endpoint: str
    secret_key: str
    model: str
    provider: str
    embedding_model: str
    provider_url: str
    provider_key: str
    min_contract: int
    require_contract: bool
    contract_ttl_ms: int
    debug: bool


class PlatformSource:
    """Where a client's calls go: to the runtime around it, or to a platform of its own."""

    def __init__(self, config: ClientConfig | None, platform: "Platform | None" = None) -> None:
        self._config = config
        self.own = platform

    def peek(self) -> "Platform | None":
        if self._config is None:
            step = current_step()
            if runner := step.runner if step else next(reversed(open_runners), None):
                return cast("Platform", runner.services)
        return self.own

    def get(self) -> "Platform":
        if platform := self.peek():
            return platform
        from outlast.services.platform import Platform  # It brings the database's libraries.

        if unknown := (self._config or {}).keys() - ClientConfig.__annotations__.keys():
            raise UsageError(f"create_client has no field {min(unknown)!r}.")
        self.own = Platform.standalone(self._config or {})
        return self.own


class Scope:
    """Who is calling. It is worked out at each call, because one client serves every run."""

    def __init__(self, source: PlatformSource, agent: str | None = None) -> None:
        self._source = source
        self._agent = agent

    @property
    def platform(self) -> "Platform":
        return self._source.get()

    @property
    def owner(self) -> str:
        """An agent's name, or "" for the workspace."""
        where = current.get()
        if where is None or where.origin.kind != "agent":
            return self._agent or ""
        if self._agent not in (None, where.origin.name):
            problem = f"The agent '{where.origin.name}' cannot reach what '{self._agent}' owns."
            raise OutlastError("forbidden", problem)
        return where.origin.name

    @property
    def owners(self) -> list[str]:
        """Whose values the caller reads, each hiding those before it."""
        return list(dict.fromkeys(("", self.owner)))


AMBIENT = PlatformSource(None)
"""The runtime around the calling code or, in a script, a platform opened on first use."""


def step_platform() -> "Platform":
    """The services of the runtime that executes the calling step."""
    return cast("Platform", require_step().runner.services)
