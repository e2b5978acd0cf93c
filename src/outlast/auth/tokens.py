"""Checking the JSON Web Tokens that an application gives its own users."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import jwt

from outlast.auth.config import AuthConfig, claim_at, roles_at
from outlast.core.callers import Caller
from outlast.core.errors import OutlastError

MAX_TOKEN = 16 * 2**10
MIN_SECRET = 32
LEEWAY = 5
"""Seconds by which the issuer's clock may be ahead of ours. An expired token gets none."""

_SHARED = ["HS256", "HS384", "HS512"]
_PUBLIC = [*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA"]
_LAST_MOMENT = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


class TokenVerifier:
    def __init__(self, config: AuthConfig, variable: Callable[[str], str | None]) -> None:
        self._config = config
        self._keys = jwt.PyJWKClient(config.jwks_url, timeout=5) if config.jwks_url else None
        self._secret = variable(config.secret_env) or "" if config.secret_env else ""
        if config.secret_env and len(self._secret.encode()) < MIN_SECRET:
            fault = "is so short that it can be guessed" if self._secret else "is not set"
            raise OutlastError(
                "configuration_invalid",
                f"[auth] names {config.secret_env} as its secret, which {fault}. "
                f"Set it to {MIN_SECRET} random characters or more.",
            )

    async def verify(self, token: str) -> tuple[Caller, datetime]:
        """Return the token's person, and when it expires."""
        try:
            if len(token) > MAX_TOKEN:
                raise jwt.InvalidTokenError("It is over 16 KiB")
            claims = await asyncio.to_thread(self._claims, token)
            expires_at = datetime.fromtimestamp(min(int(claims["exp"]), _LAST_MOMENT), UTC)
            if expires_at <= datetime.now(UTC):
                raise jwt.ExpiredSignatureError("Signature has expired")
            return self._caller(claims), expires_at
        except jwt.PyJWKClientConnectionError:
            problem = "The keys with which tokens are checked cannot be fetched from jwks_url."
            raise OutlastError("not_ready", problem, retry_after=5) from None
        except (jwt.PyJWTError, OutlastError) as error:
            cause = str(error)[:300].rstrip(".")
            raise OutlastError("unauthorized", f"That token is refused. {cause}.") from None

    def _claims(self, token: str) -> dict[str, Any]:
        """This may fetch the keys. The algorithms are fixed, so that a token cannot choose none."""
        algorithms = _PUBLIC if self._keys else _SHARED
        if jwt.get_unverified_header(token).get("alg") not in algorithms:
            raise jwt.InvalidAlgorithmError(f"It must be signed with {', '.join(algorithms)}")
        return jwt.decode(
            token,
            self._keys.get_signing_key_from_jwt(token) if self._keys else self._secret,
            algorithms,
            {"require": ["exp", "sub"]},
            audience=self._config.audience,
            issuer=self._config.issuer,
            leeway=LEEWAY,
        )

    def _caller(self, claims: dict[str, Any]) -> Caller:
        tenant = claim_at(claims, name := self._config.tenant_claim)
        if name and tenant is None and not self._config.allow_no_tenant:
            # Otherwise a misspelt name would make one person of a user id in different tenants.
            raise jwt.InvalidTokenError(
                f"It has no claim {name!r}, which tenant_claim names. If some people have no "
                "tenant, set allow_no_tenant in [auth]"
            )
        roles = roles_at(claims, self._config.roles_claim)
        return Caller(claims["sub"], str(tenant) if type(tenant) is int else tenant, roles, claims)
