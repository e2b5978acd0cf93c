"""The person for whom a run is started, and the partition in which their data is kept."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self
from urllib.parse import unquote

from outlast.core.errors import OutlastError, UsageError
from outlast.core.ids import checked_label, derived_id, require_not_blank

Per = Literal["tenant", "user"]

MAX_ROLES = 500
MAX_CLAIMS_BYTES = 16 * 2**10

_PATH = re.compile(r"(?:tenant:([^/]+)/)?(?:user:([^/]+)/)?")


@dataclass(frozen=True)
class Caller:
    """The person for whom a run was started. Read it from `invocation_context().caller`.

    Args:
        user: The person's id in your application. The same id in another tenant is another person.
        tenant: The id of their organisation, if your application has such.
        roles: Their roles in your application.
        claims: Any other JSON about them, up to 16 KiB. It is stored with each of their runs.

    Example:
        ```python
        await runtime.send("support", "Where is my order?", caller=Caller("ada", "acme"))
        ```
    """

    user: str
    tenant: str | None = None
    roles: Sequence[str] = ()
    claims: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        require_not_blank("A user's id", self.user, "request_invalid")
        Partition(self.tenant, self.user)
        object.__setattr__(self, "roles", checked_roles(self.roles))
        object.__setattr__(self, "claims", _checked_claims(self.claims))

    @property
    def partition(self) -> "Partition":
        """Where this person's data is kept."""
        return Partition(self.tenant, self.user)


@dataclass(frozen=True)
class Partition:
    """The data of one person, or of one tenant. A tenant's includes that of its people."""

    tenant: str | None
    user: str | None = None

    def __post_init__(self) -> None:
        if self.user is not None:
            require_not_blank("A user's id", self.user, "request_invalid")
        if self.tenant is not None or self.user is None:
            require_not_blank("A tenant's id", self.tenant or "", "request_invalid")

    @classmethod
    def of(cls, tenant: str | None, user: str | None = None) -> Self | None:
        """Return None if there is neither, which stands for the workspace."""
        return None if tenant is None and user is None else cls(tenant, user)

    @classmethod
    def split(cls, stored: str) -> tuple[Self | None, str]:
        """Take apart a name that begins with a partition's `path`."""
        found = _PATH.match(stored)
        assert found
        tenant, user = (part and unquote(part) for part in found.groups())
        return cls.of(tenant, user), stored[found.end() :]

    @property
    def path(self) -> str:
        """The prefix of the stored names of its buckets, collections, config and secrets."""
        parts = (("tenant", self.tenant), ("user", self.user))
        return "".join(f"{kind}:{_escaped(id)}/" for kind, id in parts if id is not None)

    @property
    def id(self) -> str:
        """A short form, for session names and run ids, whose length is limited."""
        return derived_id("ten" if self.user is None else "usr", self.path)

    @property
    def shared(self) -> "Partition":
        """The widest partition with which it may share: its tenant's, or else its own."""
        return self if self.tenant is None else Partition(self.tenant)

    def holds(self, other: "Partition | None") -> bool:
        return other is not None and other.path.startswith(self.path)

    def __str__(self) -> str:
        parts = (("user", self.user), ("tenant", self.tenant))
        return " of ".join(f"the {kind} {id!r}" for kind, id in parts if id is not None)


def partition_of(caller: Caller | None, tenant: str | None) -> Partition | None:
    """A run is for a person, for a tenant alone, or for the workspace."""
    return caller.partition if caller else Partition.of(tenant)


def own_id(id: str, partition: Partition | None) -> str:
    """Make an id that somebody has chosen a partition's own. No chosen run id has a `~`."""
    return f"{id}~{partition.id}" if partition else id


def narrowed(partition: Partition | None, per: Per) -> Partition:
    """Return the tenant's or the person's partition, or raise if there is no such."""
    if partition and per == "tenant" and partition.tenant is not None:
        return Partition(partition.tenant)
    if partition and per == "user" and partition.user is not None:
        return partition
    raise OutlastError(
        "caller_required",
        f'This is kept per="{per}", and the run has no {per}. Start the run with a caller who has '
        f"one or, outside a run, use ambient.for_{per}(...).",
    )


def checked_per(per: Per | None) -> Per | None:
    if per not in (None, "tenant", "user"):
        raise UsageError(f'per= takes "tenant" or "user", and not {per!r:.100}.')
    return per


def checked_roles(roles: Sequence[str]) -> tuple[str, ...]:
    if not isinstance(roles, list | tuple | set | frozenset) or len(roles) > MAX_ROLES:
        raise OutlastError("request_invalid", f"Roles must be a list of up to {MAX_ROLES} names.")
    ordered = roles if isinstance(roles, list | tuple) else sorted(roles)
    return tuple(checked_label("A role", role, "request_invalid") for role in ordered)


def _checked_claims(claims: Mapping[str, Any]) -> dict[str, Any]:
    try:
        text = json.dumps(dict(claims), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise OutlastError("request_invalid", f"Claims must be a JSON object: {error}.") from None
    if len(text) > MAX_CLAIMS_BYTES:
        raise OutlastError("value_too_large", "A caller's claims may have 16 KiB at most.")
    copied: dict[str, Any] = json.loads(text)
    return copied


def _escaped(id: str) -> str:
    return id.replace("%", "%25").replace("/", "%2F")
