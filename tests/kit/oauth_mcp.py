"""A hosted MCP server that needs OAuth. The `mcp` SDK's own routes check each request."""

import contextlib
import secrets
import time

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken

from tests.kit import free_port
from tests.kit.servers import serving_app


class Accounts:
    """Whoever is `signed_in` agrees at once. A code and a refresh token each work once."""

    def __init__(self):
        self.signed_in, self.clients, self.codes, self.access, self.refresh = "", {}, {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex(16)
        given = params.model_dump() | {"client_id": client.client_id, "subject": self.signed_in}
        self.codes[code] = AuthorizationCode(code=code, expires_at=time.time() + 600, **given)
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.pop(refresh_token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, authorization_code):
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        granted = authorization_code.model_dump(
            include={"client_id", "scopes", "resource", "subject"}
        )
        self.access[access] = AccessToken(token=access, **granted)
        self.refresh[refresh] = RefreshToken(token=refresh, **granted)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3_600)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return await self.exchange_authorization_code(client, refresh_token)


@contextlib.asynccontextmanager
async def hosted():
    """Gives its accounts, whose `url` is the server's."""
    accounts, url = Accounts(), f"http://127.0.0.1:{(port := free_port())}"
    auth = AuthSettings(
        issuer_url=url,
        resource_server_url=f"{url}/mcp",
        validate_token_resource=True,
        required_scopes=["notes"],
        client_registration_options=ClientRegistrationOptions(enabled=True, valid_scopes=["notes"]),
    )
    server = MCPServer("notes", log_level="ERROR", auth=auth, auth_server_provider=accounts)

    @server.tool(name="whoAmI")
    def who() -> str:
        return get_access_token().subject

    accounts.url = f"{url}/mcp"
    async with serving_app(
        server.streamable_http_app(json_response=True, stateless_http=True), port
    ):
        yield accounts
