"""Finding how an MCP server authorizes, and registering with it, as the MCP specification says."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import httpx2
from pydantic import SecretStr, ValidationError

from outlast.connect import mcp_client
from outlast.connect.auth_transport import rules_in
from outlast.connect.broker import Broker
from outlast.connect.documents import invalid
from outlast.connect.errors import ConnectorError
from outlast.connect.oauth import CALLBACK, callback_for_people
from outlast.connect.resolving import resolved
from outlast.connect.validation import NewConnection, checked_url
from outlast.core.url_policy import CONFIG_KEY, LOOPBACK

if TYPE_CHECKING:
    from mcp.shared.auth import OAuthMetadata, ProtectedResourceMetadata

_GRANTS = ["authorization_code", "refresh_token"]
_METHODS = ("none", "client_secret_basic", "client_secret_post")


async def with_its_auth(broker: Broker, id: str, new: NewConnection) -> NewConnection:
    """Fill in the OAuth settings of an MCP server that asks for them. Leave any other as it is."""
    auth, has_secret = new.auth, bool(new.credential.get_secret_value().strip())
    is_open = auth.kind in (None, "authorization-code") and not auth.token_url
    if not (new.mcp_url and is_open) or new.openapi or (has_secret and not auth.client_id):
        return new
    await mcp_client.import_mcp("A connection to an MCP server")
    return await _Discovery(broker, id, new, checked_url("its URL", new.mcp_url)).completed()


@dataclass(frozen=True)
class _Discovery:
    broker: Broker
    id: str
    new: NewConnection
    url: str

    async def completed(self) -> NewConnection:
        from mcp.client.auth import utils
        from mcp.shared.auth_utils import check_resource_allowed, resource_url_from_server_url

        ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
        accept = {"accept": "application/json, text/event-stream"}
        try:
            refusal = await self._send(httpx2.Request("POST", self.url, json=ping, headers=accept))
        except ConnectorError:
            return self.new  # The test that follows the installation says so.
        if refusal.status_code != 401 and not (self.new.per_user or self.new.auth.kind):
            return self.new
        protected, resource = await self._protected(refusal), resource_url_from_server_url(self.url)
        if protected and not check_resource_allowed(resource, resource := str(protected.resource)):
            raise invalid(f"its server asks for tokens for another resource, {resource:.200}")
        server = await self._server(str(protected.authorization_servers[0]) if protected else None)
        if server is None:
            raise invalid("its server needs a credential, and does not say how to get one by OAuth")
        if "S256" not in (server.code_challenge_methods_supported or ()):
            raise invalid("its authorization server does not offer PKCE")
        urls = {
            "authorize_url": str(server.authorization_endpoint),
            "token_url": str(server.token_endpoint),
        }
        for url in urls.values():
            await self._require_allowed(httpx2.URL(url))
        asked = utils.extract_scope_from_www_auth(refusal)
        scope = utils.get_client_metadata_scopes(asked, protected, server, _GRANTS) or ""
        found = {"kind": "authorization-code", "resource": resource, "issuer": str(server.issuer)}
        auth = self.new.auth.model_copy(
            update={**found, **urls, "scopes": self.new.auth.scopes or scope.split()}
        )
        new = self.new.model_copy(update={"auth": auth})
        return new if auth.client_id else await self._registered(new, server)

    async def _protected(self, refusal: httpx2.Response) -> "ProtectedResourceMetadata | None":
        from mcp.client.auth import utils

        named = utils.extract_resource_metadata_from_www_auth(refusal)
        for url in utils.build_protected_resource_metadata_discovery_urls(named, self.url):
            response = await self._send(utils.create_oauth_metadata_request(url))
            if found := await utils.handle_protected_resource_response(response):
                return found
        return None

    async def _server(self, issuer: str | None) -> "OAuthMetadata | None":
        from mcp.client.auth import utils

        for url in utils.build_oauth_authorization_server_metadata_discovery_urls(issuer, self.url):
            response = await self._send(utils.create_oauth_metadata_request(url))
            if found := (await utils.handle_auth_metadata_response(response))[1]:
                if issuer and not utils.issuers_match(str(found.issuer), issuer):
                    raise invalid(f"its authorization server says that it is {found.issuer!s:.200}")
                return found
        return None

    async def _registered(self, new: NewConnection, server: "OAuthMetadata") -> NewConnection:
        from mcp.client.auth import OAuthRegistrationError, utils
        from mcp.shared.auth import OAuthClientMetadata

        own_url, offered = self.broker.links.base_url, server.token_endpoint_auth_methods_supported
        callbacks = [own_url + CALLBACK]
        callbacks += [callback_for_people(own_url, self.id, new.auth)] * new.per_user
        by_hand = f"Register {' and '.join(callbacks)} there yourself, and give the client's id"
        if server.registration_endpoint is None:
            raise invalid(f"its authorization server registers no clients by itself. {by_hand}")
        method = next((each for each in _METHODS if each in (offered or ())), _METHODS[1])
        ours = {"client_name": "Outlast", "redirect_uris": callbacks, "grant_types": _GRANTS}
        ours |= {"scope": " ".join(new.auth.scopes or ())} if new.auth.scopes else {}
        is_local = all(httpx2.URL(url).host in LOOPBACK for url in callbacks)
        ours |= {
            "token_endpoint_auth_method": method,
            "application_type": "native" if is_local else "web",
        }
        try:
            request = utils.create_client_registration_request(
                server, OAuthClientMetadata.model_validate(ours), ""
            )
            client = await utils.handle_registration_response(await self._send(request))
        except (OAuthRegistrationError, ValidationError) as error:
            raise invalid(
                f"its authorization server has refused: {error!s:.300}. {by_hand}"
            ) from None
        is_posted = (client.token_endpoint_auth_method or method) == "client_secret_post"
        given = {"client_id": client.client_id, "client_auth": "post" if is_posted else "basic"}
        secret = SecretStr(client.client_secret or "")
        return new.model_copy(
            update={"auth": new.auth.model_copy(update=given), "credential": secret}
        )

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        await self._require_allowed(request.url)
        http = self.broker.http
        async with http.within(self.id, self.new.timeout):
            return await http.whole(self.id, await http.send(request), mask=False)

    async def _require_allowed(self, url: httpx2.URL) -> None:
        """The server names these addresses, and must not lead us into our own network."""
        own = httpx2.URL(self.url)
        if url.scheme not in ("https", own.scheme):
            raise invalid(f"its authorization at {url!s:.200} is not over HTTPS")
        if (url.host, url.port) == (own.host, own.port):
            return
        rules = await rules_in(self.broker.store, self.broker.links.base_url)
        try:
            await resolved(rules, url.host, url.port or (443 if url.scheme == "https" else 80))
        except PermissionError as refusal:
            advice = f"To allow that, list it in the config value {CONFIG_KEY}"
            raise invalid(
                f"its authorization is where it may not be: {refusal}. {advice}"
            ) from None
        except OSError as error:
            raise invalid(f"its authorization at {url.host} cannot be reached: {error}") from None
