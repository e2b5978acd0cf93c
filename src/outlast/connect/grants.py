"""Types that the in-process broker and the remote broker share."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import Field

from outlast.core.codec import Json, Record

if TYPE_CHECKING:
    import httpx2

PROXY = "/api/broker"


BYTES = "\0base64:"
"""The prefix that marks a JSON string as a bytes argument, encoded in base64."""


class Grant(Record):
    """Permission to use one connection through the broker for a few minutes."""

    base_url: str
    """The broker's URL. Use it in place of the provider's base URL."""
    token: str = Field(repr=False)
    """Send this to the broker as a bearer token."""
    expires_at: datetime


@dataclass(frozen=True)
class Reply:
    """A provider's answer to an operation."""

    body: Any
    """Its JSON, or else its text or bytes. None if it is empty."""
    headers: dict[str, str] = field(default_factory=dict)
    """`link`, `location`, the file's name, and those that count or number pages, in lower case."""
    next_url: str | None = None
    """The next page, if the `Link` header names one."""


class BrokerClient(Protocol):
    """The interface of a broker, whether it is in this process or reached over HTTP."""

    async def call(
        self, id: str, operation: str, arguments: Json, key: str | None, url: str | None = None
    ) -> Reply: ...

    async def grant(self, id: str) -> Grant: ...

    def transport(self, id: str) -> "httpx2.AsyncBaseTransport": ...
