"""URLs that carry their own permission: one path, until one time."""

import hashlib
import hmac
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote

from outlast.core.errors import OutlastError


@dataclass
class Links:
    base_url: str
    key: Callable[[], bytes]

    def for_hook(self, token: str, expires_at: datetime) -> str:
        expires = int(expires_at.timestamp())
        path = f"/api/hooks/{quote(token, safe='')}/resume"
        signature = self._signature("hook", token, expires)
        return f"{self.base_url.rstrip('/')}{path}?expires={expires}&signature={signature}"

    def verify_hook(self, token: str, expires: int, signature: str, now: datetime) -> None:
        expected = self._signature("hook", token, expires)
        if not hmac.compare_digest(expected.encode(), signature.encode(errors="replace")):
            raise OutlastError("signature_invalid", "The URL's signature does not match it.")
        if expires < now.timestamp():
            raise OutlastError("signature_invalid", "The URL has expired. Ask for a new one.")

    def _signature(self, purpose: str, subject: str, expires: int) -> str:
        text = f"{purpose}\n{expires}\n{subject}".encode(errors="surrogatepass")
        return hmac.new(self.key(), text, hashlib.sha256).hexdigest()
