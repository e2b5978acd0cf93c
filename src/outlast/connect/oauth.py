"""OAuth 2: client credentials, the authorization code with PKCE, and token refresh."""

import asyncio
import contextlib
import hmac
import re
import secrets
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote_plus

import httpx2

from outlast.connect import store as connections
from outlast.connect.credentials import (
    CREDENTIAL,
    PENDING,
    TOKENS,
    CredentialStore,
    basic,
    revealed,
)
from outlast.connect.errors import failure
from outlast.connect.http import ProviderHttp
from outlast.connect.requests import require_success
from outlast.core.clock import Clock
from outlast.core.codec import Json
from outlast.core.connections import Auth
from outlast.core.error_codes import ErrorCode
from outlast.core.errors import OutlastError
from outlast.db import audit
from outlast.db.database import Database
from outlast.db.transaction import Tx

CALLBACK = "/connections/callback"
FOR_PEOPLE = "/connect"
PATIENCE = 30.0
"""The timeout for the token endpoint, in seconds. The lease on a refresh is a little longer."""
EARLY = 60.0
TO_AUTHORIZE = 900

_DEAD_GRANT = ("invalid_grant", "bad_refresh_token", "invalid_refresh_token", "token_revoked")
"""Error codes for a refresh token that will never work again: RFC 6749's, GitHub's and Slack's."""
_PASSING = (
    None,
    "internal_error",
    "fatal_error",
    "server_error",
    "temporarily_unavailable",
    "ratelimited",
    "service_unavailable",
    "request_timeout",
)
"""Error codes for temporary failures. A reply with no code comes from a firewall or a proxy."""

_under_way: set["asyncio.Task[str]"] = set()


def callback_for_people(own_url: str, id: str, auth: Auth) -> str:
    return auth.return_url or f"{own_url}{FOR_PEOPLE}/{id}/callback"


class _GrantRefused(Exception):
    """The provider will never accept this refresh token again."""


@dataclass(frozen=True)
class OAuth:
    """Gets, stores and refreshes the tokens of one connection. One worker refreshes at a time."""

    credential_store: CredentialStore
    store: Database
    http: ProviderHttp
    clock: Clock
    own_url: str

    @property
    def link(self) -> str:
        if (person := self.credential_store.person) is None:
            return f"{self.own_url}/connections/{self._id}/authorize"
        if own_page := self._auth.return_url:
            return str(httpx2.URL(own_page).copy_set_param("connection", self._id))
        return f"{self.own_url}{FOR_PEOPLE}/{self._id}?for={person.id}"

    async def token(self, refused: str | None) -> str:
        """Return an access token that has not expired and is not the `refused` token."""
        while not (
            token := self._usable(await self.store.read(self.credential_store.get, TOKENS), refused)
        ):
            # A refresh token works only once. Shield the refresh from cancellation, so that the
            # next token is always stored.
            _under_way.add(task := asyncio.create_task(self._refresh_alone(refused)))
            task.add_done_callback(_under_way.discard)
            if token := await asyncio.shield(task):
                break
            await asyncio.sleep(0.1)
        return token

    async def begin(self) -> str:
        """Begin an authorization, and return the provider's URL that is to be opened."""
        from authlib.oauth2 import OAuth2Client

        verifier, state = secrets.token_urlsafe(48), f"{self._id}.{secrets.token_urlsafe(24)}"
        pending = {"state": state, "verifier": verifier, "expires": self._now + TO_AUTHORIZE}
        await self.store.write(self.credential_store.put, PENDING, pending)
        client = OAuth2Client(
            None, self._auth.client_id, redirect_uri=self._callback, code_challenge_method="S256"
        )
        url, _ = client.create_authorization_url(
            "", state, verifier, **self._scope, **self._resource
        )
        # Merged, because the given URL may already have some of these parameters.
        return str(
            httpx2.URL(self._auth.authorize_url or "").copy_merge_params(httpx2.URL(url).params)
        )

    async def finish(self, state: str, code: str, issuer: str | None) -> None:
        if self._auth.issuer and issuer not in (None, self._auth.issuer):
            raise OutlastError("request_invalid", "This authorization is from another issuer.")

        def take(tx: Tx) -> str:
            connections.lock_current(tx, self.credential_store.installed)
            pending = self.credential_store.get(tx, PENDING) or {"state": "", "expires": 0}
            is_ours = hmac.compare_digest(pending["state"].encode(), state.encode(errors="replace"))
            if not is_ours or pending["expires"] < self._now:
                problem = "This authorization is unknown, used or too old. Begin it again."
                raise OutlastError("request_invalid", problem)
            self.credential_store.put(tx, PENDING, None)
            return str(pending["verifier"])

        def keep(tx: Tx) -> None:
            self.credential_store.put(tx, TOKENS, tokens)
            connections.note_fault(tx, self.credential_store.installed, None)
            audit.record(tx, "connection.authorized", self._id, None, self.credential_store.person)

        grant = {"code": code, "code_verifier": await self.store.write(take)}
        tokens = await self._exchange("authorization_code", redirect_uri=self._callback, **grant)
        await self.store.write(keep)

    async def _refresh_alone(self, refused: str | None) -> str:
        """Refresh the token and return it. Returns "" while another caller is refreshing it."""
        is_shared = self.credential_store.person is None
        if not (is_shared or await self.store.read(self.credential_store.get, TOKENS)):
            raise self._unauthorized()  # People who have no tokens must not hold up the others.
        if not await self.store.write(connections.claim_refresh, self._id, PATIENCE + 10):
            return ""
        try:
            old = await self.store.read(self.credential_store.get, TOKENS)
            if token := self._usable(old, refused):
                return token
            new = await self._renewed(old and old["refresh_token"])
            if not await self.store.write(self._replace, old, new):
                return ""
        finally:
            await self.store.write(connections.end_refresh, self._id)
        if new is None:
            raise self._unauthorized()
        return str(new["access_token"])

    def _replace(self, tx: Tx, old: Json, new: Json) -> bool:
        """A refresh must not undo an erasure, a revocation or a new authorization."""
        connections.lock_current(tx, self.credential_store.installed)
        if is_unchanged := self.credential_store.get(tx, TOKENS) == old:
            self.credential_store.put(tx, TOKENS, new)
        return bool(is_unchanged)

    def _unauthorized(self) -> OutlastError:
        who = "its user" if self.credential_store.person else "an operator"
        problem = f"The connection '{self._id}' needs {who} to authorize it: {self.link}"
        return failure("connection_authorization_required", problem, url=self.link)

    async def _renewed(self, refresh_token: str | None) -> Json:
        """Fetch new tokens. Returns None if a person must authorize the connection again."""
        if self._auth.kind == "client-credentials":
            return await self._exchange("client_credentials", **self._scope)
        try:
            old = refresh_token and revealed(self._id, refresh_token)
            return await self._exchange("refresh_token", refresh_token=old) if old else None
        except _GrantRefused:
            return None

    async def _exchange(self, grant_type: str, **grant: str) -> dict[str, Json]:
        from authlib.oauth2.auth import ClientAuth
        from authlib.oauth2.rfc6749.parameters import prepare_token_request

        auth, stored = self._auth, await self.store.read(self.credential_store.get, CREDENTIAL)
        secret, client_id = revealed(self._id, stored or ""), auth.client_id or ""
        headers = {
            "accept": "application/json",
            "content-type": "application/x-www-form-urlencoded",
        }
        form = prepare_token_request(grant_type, **grant, **self._resource)
        if secret and auth.client_auth == "basic":  # Ours, so that the header is masked too.
            headers["authorization"] = basic(self._id, quote_plus(client_id), quote_plus(secret))
        else:
            method = "client_secret_post" if secret else "none"
            form = ClientAuth(client_id, secret, method).prepare("POST", "", {}, form)[2]
        request = httpx2.Request("POST", auth.token_url or "", headers=headers, content=form)
        async with self.http.within(self._id, PATIENCE):
            response = await self.http.whole(self._id, await self.http.send(request), mask=False)
        return self._tokens_in(response, grant.get("refresh_token"))

    def _tokens_in(self, response: httpx2.Response, refresh_token: str | None) -> dict[str, Json]:
        answer: Json = dict(parse_qsl(response.text))
        with contextlib.suppress(ValueError, TypeError):
            answer = dict(response.json())
        said = " ".join(str(answer[k]) for k in ("error", "error_description") if k in answer)
        if (status := response.status_code) == 429 or status >= 500:
            require_success(self._id, status, said, response.headers)
        if not re.fullmatch(r"[!-~]+", str(answer.get("access_token") or "")):
            problem = f"The provider of '{self._id}' gave no token ({status}): {said[:500]}"
            if refresh_token and answer.get("error") in _DEAD_GRANT:
                raise _GrantRefused
            is_ours_to_mend = answer.get("error") not in _PASSING or status == 401
            code: ErrorCode = (
                "connection_authorization_failed"
                if is_ours_to_mend
                else "connection_provider_failed"
            )
            raise failure(code, problem, status=status)
        lifetime = None
        with contextlib.suppress(KeyError, ValueError, TypeError):
            lifetime = float(answer["expires_in"])
        return {
            "access_token": str(answer["access_token"]),
            "refresh_token": answer.get("refresh_token") or refresh_token,
            "renew_at": self._now + max(lifetime - EARLY, lifetime / 2) if lifetime else None,
        }

    def _usable(self, tokens: Json, refused: str | None) -> str:
        is_fresh = tokens and (tokens["renew_at"] is None or self._now < tokens["renew_at"])
        return tokens["access_token"] if is_fresh and tokens["access_token"] != refused else ""

    @property
    def _id(self) -> str:
        return self.credential_store.installed.id

    @property
    def _auth(self) -> Auth:
        return self.credential_store.installed.settings.auth

    @property
    def _callback(self) -> str:
        if self.credential_store.person is None:
            return self.own_url + CALLBACK
        return callback_for_people(self.own_url, self._id, self._auth)

    @property
    def _resource(self) -> dict[str, str]:
        return {"resource": self._auth.resource} if self._auth.resource else {}

    @property
    def _now(self) -> float:
        return self.clock.now().timestamp()

    @property
    def _scope(self) -> dict[str, str]:
        scopes = self._auth.scopes
        return {"scope": " ".join(scopes)} if scopes else {}
