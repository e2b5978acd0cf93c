"""The senders whose signed requests can start a workflow, for `@workflow(webhook=)`.

Each checks the signature on the raw body, and gives the id by which a redelivery is known.
"""

import hashlib
import hmac
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from outlast.core.errors import OutlastError, UsageError
from outlast.core.signatures import Signature
from outlast.core.threads import invoke

__all__ = ["GitHub", "Slack", "StandardWebhook", "Stripe", "WebhookRequest"]

TOLERANCE = 300
"""Seconds by which a signed time may differ from ours."""


@dataclass(frozen=True)
class WebhookRequest:
    """A request to a webhook's route."""

    headers: Mapping[str, str]
    """Their names are in lower case."""
    body: bytes

    def payload(self) -> Any:
        """Parse the body: JSON, a form, or a form whose field `payload` is JSON."""
        is_form = self.headers.get("content-type", "").startswith("application/x-www-form")
        if not is_form or self.body.lstrip().startswith((b"{", b"[")):
            return json.loads(self.body)
        fields = dict(parse_qsl(self.body.decode(), keep_blank_values=True, max_num_fields=1_000))
        return json.loads(fields["payload"]) if fields.keys() == {"payload"} else fields


Verifier = Callable[[WebhookRequest], str | bool | Awaitable[str | bool | None] | None]


@dataclass(frozen=True)
class Webhook:
    """A sender that signs with a secret, which the variable `secret_env` holds."""

    secret_env: str

    async def verify(self, request: WebhookRequest, secret: str) -> str:
        """Return the delivery's id. Raises `signature_invalid`."""
        raise NotImplementedError

    def handshake(self, request: WebhookRequest, payload: Any) -> Any:
        """Return the reply to a request that only tests the address, or else None."""


class StandardWebhook(Webhook):
    """A sender that follows Standard Webhooks, as Svix and OpenAI do."""

    async def verify(self, request: WebhookRequest, secret: str) -> str:
        from standardwebhooks import webhooks

        headers = {k.replace("svix-", "webhook-"): v for k, v in request.headers.items()}
        try:
            webhooks.Webhook(secret).verify(request.body, headers, json_parse=False)
        except webhooks.WebhookVerificationError as error:
            raise _refused(str(error)) from None
        except ValueError:
            problem = f"{self.secret_env} must be the sender's secret: whsec_ and then base64."
            raise OutlastError("configuration_invalid", problem) from None
        return headers["webhook-id"]


class Stripe(Webhook):
    """Stripe. An event's `id` makes its redeliveries one run."""

    async def verify(self, request: WebhookRequest, secret: str) -> str:
        header = request.headers.get("stripe-signature", "")
        parts = [part.strip().partition("=") for part in header.split(",")]
        moment = next((value for name, _, value in parts if name == "t"), "")
        offered = [value for name, _, value in parts if name == "v1"]
        _require_signed(secret, f"{moment}.".encode() + request.body, offered)
        _require_recent(moment)
        return _event_id(request, "id")


class GitHub(Webhook):
    """GitHub. It signs neither a time nor its delivery's id, so an equal body is the same run."""

    async def verify(self, request: WebhookRequest, secret: str) -> str:
        offered = request.headers.get("x-hub-signature-256", "").removeprefix("sha256=")
        _require_signed(secret, request.body, [offered])
        return _digest(request)

    def handshake(self, request: WebhookRequest, payload: Any) -> Any:
        return {} if request.headers.get("x-github-event") == "ping" else None


class Slack(Webhook):
    """Slack's events, commands and interactions."""

    async def verify(self, request: WebhookRequest, secret: str) -> str:
        moment = request.headers.get("x-slack-request-timestamp", "")
        offered = request.headers.get("x-slack-signature", "").removeprefix("v0=")
        _require_signed(secret, f"v0:{moment}:".encode() + request.body, [offered])
        _require_recent(moment)
        return _event_id(request, "event_id")

    def handshake(self, request: WebhookRequest, payload: Any) -> Any:
        is_test = isinstance(payload, dict) and payload.get("type") == "url_verification"
        return {"challenge": payload.get("challenge")} if is_test else None


@dataclass(frozen=True)
class _Function(Webhook):
    function: Verifier

    async def verify(self, request: WebhookRequest, secret: str) -> str:
        verdict = await invoke(self.function, request)
        if verdict is True:
            return _digest(request)
        if isinstance(verdict, str) and verdict:
            return verdict
        raise _refused("The workflow's function has not accepted it")


def checked_webhook(given: Webhook | Verifier | None, signature: Signature) -> Webhook | None:
    if given is None:
        return None
    if not isinstance(given, Webhook) and (isinstance(given, type) or not callable(given)):
        raise UsageError('webhook= takes a function, or a sender such as Stripe("STRIPE_SECRET").')
    if not signature.names:
        raise UsageError(f"The {signature.label} needs a parameter for its webhook's body.")
    return given if isinstance(given, Webhook) else _Function("", given)


def _require_signed(secret: str, signed: bytes, offered: list[str]) -> None:
    expected = hmac.digest(secret.encode(), signed, "sha256").hex().encode()
    if not any(hmac.compare_digest(expected, each.encode()) for each in offered):
        raise _refused("Its signature is missing or wrong")


def _require_recent(moment: str) -> None:
    if not (moment.isdecimal() and len(moment) < 20) or abs(time.time() - int(moment)) > TOLERANCE:
        raise _refused("It was signed over five minutes from now")


def _event_id(request: WebhookRequest, field: str) -> str:
    try:
        return str(request.payload()[field])
    except (ValueError, LookupError, TypeError, RecursionError):
        return _digest(request)


def _digest(request: WebhookRequest) -> str:
    return hashlib.sha256(request.body).hexdigest()


def _refused(cause: str) -> OutlastError:
    return OutlastError("signature_invalid", f"The webhook request is refused. {cause}.")
