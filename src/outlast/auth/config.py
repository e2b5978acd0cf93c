"""The tables `[auth]` and `[auth.studio]` of `outlast.toml`."""

from collections.abc import Mapping
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, StrictBool, model_validator

from outlast.core.codec import Record
from outlast.core.credentials import StaffRole, Trust
from outlast.core.url_policy import LOOPBACK


def _secure(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme != "https" and not (parts.scheme == "http" and parts.hostname in LOOPBACK):
        raise ValueError("it must begin with https://, or be on this machine")
    return url


SecureUrl = Annotated[str, AfterValidator(_secure)]


class StudioSignIn(Record):
    """How staff sign in to the Studio through OpenID Connect."""

    model_config = ConfigDict(extra="forbid")

    issuer: SecureUrl
    client_id: str
    client_secret_env: str | None = None
    scope: str = "openid profile email"
    roles_claim: str = "roles"
    roles: dict[str, StaffRole] = {}
    """The Studio's role for each value of the claim. By default the values are its own names."""


class AuthConfig(Record):
    """How people's tokens are checked, and what such people may do."""

    model_config = ConfigDict(extra="forbid")

    jwks_url: SecureUrl | None = None
    secret_env: str | None = None
    issuer: str | None = None
    audience: str | None = None
    tenant_claim: str | None = None
    roles_claim: str | None = None
    agents: list[str] | None = None
    workflows: list[str] = []
    allow_no_tenant: StrictBool = False
    allow_system_text: StrictBool = False
    allow_tool_results: StrictBool = False
    allow_history: StrictBool = False
    allow_raw_results: StrictBool = False
    studio: StudioSignIn | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.jwks_url and self.secret_env:
            raise ValueError("give jwks_url or secret_env, and not both")
        if self.jwks_url and not (self.issuer and self.audience):
            raise ValueError(
                "jwks_url needs issuer and audience, or the tokens of other applications would pass"
            )
        if not self.takes_tokens and (self.issuer or self.audience or self.tenant_claim):
            raise ValueError("give jwks_url or secret_env, with which tokens are checked")
        return self

    @property
    def takes_tokens(self) -> bool:
        return bool(self.jwks_url or self.secret_env)

    @property
    def trust(self) -> Trust:
        return Trust(**{name: getattr(self, f"allow_{name}") for name in Trust.model_fields})


def claim_at(claims: Mapping[str, Any], name: str | None) -> Any:
    """Read a claim by its name, which may be a URL, or by a path such as `realm_access.roles`."""
    if name is None or name in claims:
        return name and claims[name]
    found: Any = claims
    for part in name.split("."):
        found = found.get(part) if isinstance(found, Mapping) else None
    return found


def roles_at(claims: Mapping[str, Any], name: str | None) -> list[str]:
    """Providers send a list, an object with a key for each role, or a text of one or more."""
    found = claim_at(claims, name)
    if isinstance(found, str):
        return found.replace(",", " ").split()
    return [r for r in found if isinstance(r, str)] if isinstance(found, list | dict) else []
