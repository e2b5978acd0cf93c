"""What the broker in this process and the one over HTTP have in common."""

from datetime import datetime
from typing import TYPE_CHECKING, Protocol

from pydantic import Field

from outlast.core.codec import Json, Record

if TYPE_CHECKING:
    import httpx2

PROXY = "/api/broker"


BYTES = "\0base64:"
"""How an argument that is bytes begins, as JSON."""


class Grant(Record):
    """Leave to use one connection for a few minutes."""

    base_url: str
    """The broker's, which stands for the provider's."""
    token: str = Field(repr=False)
    expires_at: datetime


class BrokerClient(Protocol):
    """A way to the broker."""

    async def call(self, id: str, operation: str, arguments: Json, key: str | None) -> Json: ...

    async def grant(self, id: str) -> Grant: ...

    def transport(self, id: str) -> "httpx2.AsyncBaseTransport": ...
