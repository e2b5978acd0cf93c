"""The outside parties that vouch for people: the issuer of tokens, and staff's provider."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from outlast.auth.config import AuthConfig
from outlast.services.environment import Environment

if TYPE_CHECKING:
    from outlast.auth.openid import OpenIdProvider
    from outlast.auth.tokens import TokenVerifier


@dataclass
class IdentityProviders:
    tokens: "TokenVerifier | None" = None
    staff: "OpenIdProvider | None" = None

    @classmethod
    def of(cls, config: AuthConfig, environment: Environment) -> "IdentityProviders":
        """Raise if a secret is missing. Nothing is fetched yet."""
        providers = cls()
        if config.takes_tokens:
            from outlast.auth.tokens import TokenVerifier

            providers.tokens = TokenVerifier(config, environment.variable)
        if config.studio:
            from outlast.auth.openid import OpenIdProvider

            providers.staff = OpenIdProvider(config.studio, environment.variable)
        return providers
