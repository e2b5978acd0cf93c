"""Finding, at each call, the platform and the owner that go with the calling code."""

import os
from typing import TYPE_CHECKING, TypedDict, cast

from outlast.core.errors import OutlastError, UsageError
from outlast.durable.scope import current, current_step, open_runners, require_step

if TYPE_CHECKING:
    from outlast.services.platform import Platform


class ClientConfig(TypedDict, total=False):
    """The options of `create_client`. Each but `workspace` overrides an environment variable."""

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
    """Finds the platform for a client: that of the current runtime, or the client's own."""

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
        from outlast.services.platform import Platform  # Slow: it loads the database libraries.

        if unknown := (self._config or {}).keys() - ClientConfig.__annotations__.keys():
            raise UsageError(f"create_client has no field {min(unknown)!r}.")
        self.own = Platform.standalone(self._config or {})
        return self.own


class Scope:
    """The caller's platform and owner. They are found at each call, as all runs share a client."""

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
        """The owners whose values the caller reads. A later owner overrides an earlier owner."""
        return list(dict.fromkeys(("", self.owner)))


AMBIENT = PlatformSource(None)
"""The source for `ambient`: the current runtime or, in a script, a platform opened on first use."""


def step_platform() -> "Platform":
    """The services of the runtime that executes the calling step."""
    return cast("Platform", require_step().runner.services)
