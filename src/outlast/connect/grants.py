"""Types that the in-process broker and the remote broker share."""

from datetime import datetime
from typing import TYPE_CHECKING, Protocol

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


class BrokerClient(Protocol):
    """The interface of a broker, whether it is in this process or reached over HTTP."""

    async def call(self, id: str, operation: str, arguments: Json, key: str | None) -> Json: ...

    async def grant(self, id: str) -> Grant: ...

    def transport(self, id: str) -> "httpx2.AsyncBaseTransport": ...
