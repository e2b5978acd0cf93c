"""Signed URLs. Each permits one action on one subject, until it expires."""

import hashlib
import hmac
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import urlencode

from outlast.core.errors import OutlastError
from outlast.core.ids import digest


@dataclass(frozen=True)
class UrlSigner:
    base_url: str
    keys: Callable[[], Sequence[bytes]]
    """The first key signs new URLs. A URL that was signed by any of the keys is valid."""

    def sign(self, path: str, permission: Sequence[str], expires_at: datetime, **query: str) -> str:
        expires = int(expires_at.timestamp())
        signature = self.signature(permission, expires)
        signed = urlencode({**query, "expires": expires, "signature": signature})
        return f"{self.base_url}{path}?{signed}"

    def signature(self, permission: Sequence[str], expires: int) -> str:
        return _signature(self.keys()[0], permission, expires)

    def verify(
        self, permission: Sequence[str], expires: int, signature: str, now: datetime
    ) -> None:
        given = signature.encode(errors="replace")
        expected = (_signature(key, permission, expires).encode() for key in self.keys())
        if not any(hmac.compare_digest(each, given) for each in expected):
            raise OutlastError("signature_invalid", "The URL's signature does not match it.")
        if expires < now.timestamp():
            raise OutlastError("signature_invalid", "The URL has expired. Ask for a new one.")


def _signature(key: bytes, permission: Sequence[str], expires: int) -> str:
    return hmac.new(key, digest("link", expires, *permission).encode(), hashlib.sha256).hexdigest()
