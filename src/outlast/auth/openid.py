"""Signing staff in through OpenID Connect: the code flow with PKCE, by Authlib."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, get_args

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth

from outlast.auth.config import StudioSignIn, roles_at
from outlast.auth.sign_ins import Attempt, Staff
from outlast.core.credentials import StaffRole
from outlast.core.errors import OutlastError


class OpenIdProvider:
    def __init__(self, config: StudioSignIn, variable: Callable[[str], str | None]) -> None:
        secret = variable(config.client_secret_env) if config.client_secret_env else None
        if config.client_secret_env and not secret:
            problem = f"[auth.studio] names {config.client_secret_env}, which is not set."
            raise OutlastError("configuration_invalid", problem)
        self._config = config
        self._client: Any = OAuth().register(
            "studio",
            client_id=config.client_id,
            client_secret=secret,
            server_metadata_url=f"{config.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={"scope": config.scope, "code_challenge_method": "S256", "timeout": 10},
        )

    async def begin(self, callback: str, back: str) -> tuple[str, Attempt]:
        """Return the provider's address for the browser to go to."""
        with _refusing():
            made = await self._client.create_authorization_url(callback)
        return made["url"], Attempt(**made, back=back)

    async def finish(self, attempt: Attempt, code: str, callback: str) -> Staff:
        for_us = {"aud": {"essential": True, "value": self._config.client_id}}
        with _refusing():
            token = await self._client.fetch_access_token(
                callback, code=code, code_verifier=attempt.code_verifier
            )
            issuer = (await self._client.load_server_metadata())["issuer"]
            required = for_us | {"iss": {"essential": True, "value": issuer}}
            claims = await self._client.parse_id_token(token, attempt.nonce, required)
        if claims is None:
            raise OutlastError("unauthorized", "The provider sent no ID token. Ask for `openid`.")
        email = claims.get("email") if claims.get("email_verified") is not False else None
        name = str(email or claims["sub"])[:200]
        roles = roles_at(claims, self._config.roles_claim)
        return Staff(name=name, role=self._highest(name, roles), roles=roles)

    def _highest(self, name: str, roles: list[str]) -> StaffRole:
        ranked: tuple[StaffRole, ...] = get_args(StaffRole)
        known = self._config.roles or {role: role for role in ranked}
        if held := [known[role] for role in roles if role in known]:
            return max(held, key=ranked.index)
        raise OutlastError(
            "forbidden",
            f"{name} has no role here. The claim '{self._config.roles_claim}' needs one of these "
            f"values: {', '.join(known)}.",
        )


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except AuthlibBaseError as error:
        raise OutlastError("unauthorized", f"Signing in failed: {error!s:.300}") from None
    except (httpx2.HTTPError, ValueError) as error:
        problem = f"The identity provider does not answer as it should ({type(error).__name__})."
        raise OutlastError("not_ready", problem) from None
