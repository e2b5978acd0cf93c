"""The one place where a credential is added to a request."""

import contextlib
from dataclasses import dataclass

import httpx2

from outlast.connect import store as connections
from outlast.connect.credentials import CREDENTIAL, shown
from outlast.connect.errors import failure
from outlast.connect.oauth import OAuth
from outlast.connect.resolving import resolved
from outlast.core.errors import OutlastError
from outlast.core.secrets import masked
from outlast.core.url_policy import CONFIG_KEY, Rules
from outlast.db.database import Database
from outlast.services import versions

MAX_REDIRECTS = 5

_PORTS = {"http": 80, "https": 443}
_REFUSED = "The provider refused the credential (401)."


def origin_of(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


async def rules_in(store: Database, own_url: str) -> Rules:
    config = await store.read(versions.current, "config", [versions.WORKSPACE], [CONFIG_KEY])
    return Rules.of(config[CONFIG_KEY].value if config else None, httpx2.URL(own_url).port)


@dataclass(frozen=True)
class AuthTransport(httpx2.AsyncBaseTransport):
    """An HTTP transport that adds a connection's credential and follows redirects safely."""

    oauth: OAuth

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        """Send the request. After a redirect to another origin, stop adding the credential."""
        installed = self.oauth.credential_store.installed
        home, is_home = origin_of(httpx2.URL(installed.settings.base_url)), True
        await request.aread()
        for _ in range(MAX_REDIRECTS + 1):
            is_home &= origin_of(request.url) == home
            response = await (self._at_home(request) if is_home else self._elsewhere(request))
            if (following := _after(request, response)) is None:
                return response
            await response.aclose()
            request = following
        raise failure("connection_request_refused", f"'{installed.id}' redirects too often.")

    async def _elsewhere(self, request: httpx2.Request) -> httpx2.Response:
        """Send a request to another origin, if the browser's URL policy allows it.

        Connect to the IP address that was checked, so that a second DNS lookup cannot change it.
        """
        oauth, url = self.oauth, request.url
        rules = await rules_in(oauth.store, oauth.own_url)
        try:
            address = (await resolved(rules, url.host, url.port or _PORTS[url.scheme]))[0]
        except PermissionError as refusal:
            problem = (
                f"'{oauth.credential_store.installed.id}' redirects to where it may not: "
                f"{refusal}. To allow "
                f"that, list it in the config value {CONFIG_KEY}."
            )
            raise failure("connection_request_refused", problem) from None
        except OSError as error:
            raise httpx2.ConnectError(str(error), request=request) from None
        # Do not reuse the connection: its certificate was checked for this host name only.
        headers = {**request.headers, "connection": "close"}
        extensions = {"sni_hostname": url.host}
        return await oauth.http.send(
            httpx2.Request(
                request.method, url.copy_with(host=address), headers=headers, extensions=extensions
            )
        )

    async def _at_home(self, request: httpx2.Request) -> httpx2.Response:
        """Send a request to the provider, and keep track of whether it accepts the credential."""
        installed, write = self.oauth.credential_store.installed, self.oauth.store.write
        try:
            response = await self._authorized(request)
        except OutlastError as error:
            if error.code == "connection_authorization_failed":
                await write(connections.note_fault, installed, error.message)
            raise
        fault = _REFUSED if response.status_code == 401 else None
        is_shared = self.oauth.credential_store.person is None
        if is_shared and fault != installed.fault and (fault or response.is_success):
            with contextlib.suppress(OutlastError):  # The call has been made, so its reply counts.
                await write(connections.note_fault, installed, fault)
        return response

    async def _authorized(self, request: httpx2.Request) -> httpx2.Response:
        oauth, installed = self.oauth, self.oauth.credential_store.installed
        auth = installed.settings.auth
        if auth.kind == "none":
            return await oauth.http.send(request)
        if not auth.is_oauth:
            if (secret := await oauth.store.read(oauth.credential_store.get, CREDENTIAL)) is None:
                problem = (
                    f"The connection '{installed.id}' was replaced just now. Nothing was sent."
                )
                raise failure("connection_provider_failed", problem)
            return await oauth.http.send(shown(installed.id, auth, secret, request))
        token = await oauth.token(None)
        response = await oauth.http.send(shown(installed.id, auth, token, request))
        if response.status_code != 401:
            return response
        await response.aclose()
        return await oauth.http.send(shown(installed.id, auth, await oauth.token(token), request))


def _after(request: httpx2.Request, response: httpx2.Response) -> httpx2.Request | None:
    """Return the request that a redirect asks for, or None if there is none to follow.

    A request to another origin carries no body and none of the original headers.
    """
    if not response.has_redirect_location:
        return None
    url = request.url.join(response.headers["location"])
    is_read, is_same = request.method in ("GET", "HEAD"), origin_of(url) == origin_of(request.url)
    if is_same and response.status_code in (307, 308):
        return httpx2.Request(request.method, url, headers=request.headers, content=request.content)
    if not is_same:  # A provider may copy an API key from our query into its redirect.
        for name, value in url.params.multi_items():
            url = url if masked(value) == value else url.copy_remove_param(name)
    is_clean = is_same or (masked(str(url)) == str(url) and url.scheme in ("http", "https"))
    if not is_clean or not (is_read or is_same or response.status_code == 303):
        return None
    kept = {k: v for k, v in request.headers.items() if is_same and not k.startswith("content-")}
    return httpx2.Request(request.method if is_read else "GET", url, headers=kept)
