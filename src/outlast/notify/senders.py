"""Sending a notification as a Standard Webhook, or to chat and mail through Apprise."""

import asyncio
from collections.abc import Collection
from datetime import UTC, datetime
from urllib.parse import urlsplit

from outlast.core.codec import dumps
from outlast.core.errors import RetryableError
from outlast.core.extras import needing
from outlast.core.notifications import Notification, Subscription
from outlast.core.secrets import Secret
from outlast.core.url_policy import LOOPBACK
from outlast.services.platform import Platform, Resource

TIMEOUT = 15

_INERT = str.maketrans({"<": "\u2039", ">": "\u203a", "[": "(", "]": ")", "@": "@\u200b"})
"""A title or an error may quote a user, and must not become a link or a mention in a chat."""


class Senders(Resource):
    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        self.only_with: Collection[str] | None = None
        """The variables that a test has set. It reaches no other target but on this machine."""

    async def send(self, entry: Subscription, event: Notification, id: str) -> bool:
        variable = entry.secret_env or entry.apprise_env or ""
        value = self._platform.environment.variable(variable)
        is_local = value and urlsplit(entry.url or value).hostname in LOOPBACK
        if not (self.only_with is None or variable in self.only_with or is_local):
            return False
        if not value:
            raise RetryableError(f"{variable} is not set.")
        secret = Secret(variable, value).reveal()
        await (
            _post(entry.url, secret, event, id) if entry.url else _apprise(secret, variable, event)
        )
        return True


async def _post(url: str, secret: str, event: Notification, id: str) -> None:
    import httpx2
    from standardwebhooks import Webhook

    body, now = dumps({"type": event.type, "timestamp": event.at, "data": event}), datetime.now(UTC)
    try:
        signature = Webhook(secret).sign(id, now, body)
    except ValueError:
        raise RetryableError("The secret must be whsec_ and then base64.") from None
    signed = {"id": id, "timestamp": str(int(now.timestamp())), "signature": signature}
    headers = {"content-type": "application/json"} | {f"webhook-{k}": v for k, v in signed.items()}
    try:
        async with (
            asyncio.timeout(TIMEOUT),
            httpx2.AsyncClient(timeout=None) as http,
            http.stream("POST", url, content=body, headers=headers) as response,
        ):
            if not response.is_success:
                raise RetryableError(f"The receiver has answered {response.status_code}.")
    except (httpx2.HTTPError, TimeoutError) as error:  # Its text may hold the URL.
        raise RetryableError(f"The receiver was not reached: {type(error).__name__}.") from None


async def _apprise(urls: str, variable: str, event: Notification) -> None:
    def notify() -> None:
        with needing("notify", "apprise_env"):
            import apprise
        if not (services := apprise.Apprise()).add(urls):
            raise RetryableError(f"Apprise cannot read the URL in {variable}.")
        body = "\n".join(filter(None, [(event.error or "").translate(_INERT), event.url]))
        title = event.headline.translate(_INERT)
        if not services.notify(body, title, body_format=apprise.NotifyFormat.TEXT):
            raise RetryableError(f"The service in {variable} has not taken the message.")

    await asyncio.to_thread(notify)
