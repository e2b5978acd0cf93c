"""The broker of another process, reached over HTTP."""

import base64
from typing import TYPE_CHECKING
from urllib.parse import quote

from outlast.client.api import AsyncApi
from outlast.connect.errors import failure_in
from outlast.connect.grants import BrokerClient, Grant, Reply
from outlast.core.codec import Json
from outlast.services.environment import Environment

if TYPE_CHECKING:
    import httpx2


PATIENCE = 630
"""The timeout for a call to the broker, in seconds. A provider may take up to ten minutes."""


class RemoteBroker(BrokerClient):
    """The broker of the runtime at `OUTLAST_URL`, so that a script holds no credential."""

    def __init__(self, environment: Environment) -> None:
        self._remote = AsyncApi(environment.url, environment.key, read_error=failure_in)

    async def call(
        self, id: str, operation: str, arguments: Json, key: str | None, url: str | None = None
    ) -> Reply:
        asked = {"operation": operation, "arguments": arguments, "idempotency_key": key, "url": url}
        answer = await self._remote.call("POST", _path(id, "call"), body=asked, timeout=PATIENCE)
        body = base64.b64decode(answer["result"]) if answer["is_base64"] else answer["result"]
        return Reply(body, answer["headers"], answer["next_url"])

    async def grant(self, id: str) -> Grant:
        return Grant(**await self._remote.call("POST", _path(id, "grant"), body={}))

    def transport(self, id: str) -> "httpx2.AsyncBaseTransport":
        import httpx2

        grant = self.grant

        class Granted(httpx2.AsyncHTTPTransport):
            async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
                granted = await grant(id)
                if str(request.url).startswith(granted.base_url):
                    request.headers["authorization"] = f"Bearer {granted.token}"
                request.extensions["timeout"] = httpx2.Timeout(None, connect=10).as_dict()
                return await super().handle_async_request(request)

        return Granted()


def _path(id: str, action: str) -> str:
    return f"/api/connections/{quote(id, safe='')}/{action}"
