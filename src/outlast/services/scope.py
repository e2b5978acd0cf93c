"""Finding, at each call, the platform and the owner that go with the calling code."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypedDict, cast

from outlast.core.callers import Caller, Partition, Per, checked_per, narrowed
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


@dataclass(frozen=True)
class Scope:
    """The caller's platform and owner. They are found at each call, as all runs share a client."""

    _source: PlatformSource
    _agent: str | None = None
    _partition: Partition | None = None
    """Set by `for_tenant` and `for_user`."""
    _per: Per | None = None

    def per(self, per: Per | None) -> "Scope":
        """Return the scope in which names are the tenant's or the user's own."""
        return self if checked_per(per) is None else replace(self, _per=per)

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
    def partition(self) -> Partition | None:
        """For whom the calling code acts: the client's tenant or user, or else the run's."""
        where = current.get()
        of_run = where.origin.partition if where else None
        if self._partition and of_run and not of_run.shared.holds(self._partition):
            raise OutlastError("forbidden", f"A run of {of_run} cannot reach {self._partition}.")
        return self._partition or of_run

    @property
    def caller(self) -> Caller | None:
        """The caller of the runs that this code starts."""
        where, partition = current.get(), self.partition
        if where and partition and partition.holds(where.origin.partition):
            return where.origin.caller
        return Caller(partition.user, partition.tenant) if partition and partition.user else None

    @property
    def tenant(self) -> str | None:
        return partition.tenant if (partition := self.partition) else None

    @property
    def names(self) -> Partition | None:
        """Whose buckets and collections are meant. None means the workspace's."""
        if self._per:
            return narrowed(self.partition, self._per)
        return self.partition if self._partition else None

    def stored(self, name: str) -> str:
        """Return the name under which a collection, or a bucket's owner, is stored."""
        return names.path + name if (names := self.names) else name

    @property
    def levels(self) -> list[str]:
        """The owners of the config and secrets that the caller reads, each over those before it.

        The caller writes to the last, so a tenant's run never changes what another's reads.
        """
        paths = ["", Partition(tenant).path] if (tenant := self.tenant) else [""]
        return list(dict.fromkeys(path + owner for path in paths for owner in ("", self.owner)))


AMBIENT = PlatformSource(None)
"""The source for `ambient`: the current runtime or, in a script, a platform opened on first use."""


def step_platform() -> "Platform":
    """The services of the runtime that executes the calling step."""
    return cast("Platform", require_step().runner.services)
