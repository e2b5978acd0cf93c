"""An identity provider on loopback, as strict as OpenID Connect Core and RFC 7636 ask."""

import base64
import hashlib
import secrets
import time
from urllib.parse import unquote_plus, urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.kit.sites import Site

KEY, OTHER_KEY = (rsa.generate_private_key(65537, 2048) for _ in range(2))
CLIENT_SECRET = "the secret of the Studio"


class IdentityProvider(Site):
    def __init__(self):
        super().__init__(self._respond)
        self.staff = {}
        """The claims of whoever signs in next."""
        self._codes = {}

    @property
    def toml(self):
        return f"""
            [auth]
            jwks_url = "{self.url}/keys"
            issuer = "{self.url}"
            audience = "shop"
            tenant_claim = "org"
            roles_claim = "roles"
        """

    def token(self, user, tenant=None, *, key=KEY, algorithm="RS256", **claims):
        now = int(time.time())
        usual = {"iss": self.url, "aud": "shop", "iat": now, "exp": now + 600}
        whole = usual | {"sub": user, "org": tenant} | claims
        given = {name: value for name, value in whole.items() if value is not None}
        return jwt.encode(given, key, algorithm, {"kid": "1"})

    def bearer(self, *whom, **claims):
        return {"authorization": f"Bearer {self.token(*whom, **claims)}"}

    def _respond(self, seen):
        if seen.path == "/keys":
            key = jwt.algorithms.RSAAlgorithm.to_jwk(KEY.public_key(), as_dict=True)
            return 200, {"keys": [key | {"kid": "1", "use": "sig", "alg": "RS256"}]}
        if seen.path == "/.well-known/openid-configuration":
            return 200, {
                "issuer": self.url,
                "authorization_endpoint": f"{self.url}/authorize",
                "token_endpoint": f"{self.url}/token",
                "jwks_uri": f"{self.url}/keys",
                "response_types_supported": ["code"],
                "subject_types_supported": ["public"],
                "id_token_signing_alg_values_supported": ["RS256"],
            }
        handlers = {"/authorize": self._authorize, "/token": self._exchange}
        return handlers[seen.path](seen) if seen.path in handlers else (404, {})

    def _authorize(self, seen):
        asked = seen.fields
        wanted = {"client_id": "studio", "response_type": "code", "code_challenge_method": "S256"}
        if not wanted.items() <= asked.items() or "openid" not in asked["scope"].split():
            return 400, {"error": "invalid_request"}
        self._codes[code := secrets.token_hex()] = asked
        back = urlencode({"code": code, "state": asked["state"]})
        return 302, "", {"location": f"{asked['redirect_uri']}?{back}"}

    def _exchange(self, seen):
        sent, basic = seen.fields, seen.headers.get("authorization", "").removeprefix("Basic ")
        if unquote_plus(base64.b64decode(basic).decode()) != f"studio:{CLIENT_SECRET}":
            return 401, {"error": "invalid_client"}
        asked = self._codes.pop(sent["code"], {})
        digest = hashlib.sha256(sent.get("code_verifier", "").encode()).digest()
        proof = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        if (asked.get("code_challenge"), asked.get("redirect_uri")) != (
            proof,
            sent["redirect_uri"],
        ):
            return 400, {"error": "invalid_grant"}
        id_token = self.token("s-1", **{"aud": "studio", "nonce": asked["nonce"]} | self.staff)
        return 200, {"access_token": "opaque", "token_type": "Bearer", "id_token": id_token}
