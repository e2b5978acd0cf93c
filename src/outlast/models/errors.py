"""Converts a provider's failures into errors with Outlast's codes."""

import asyncio
import contextlib
import json
import re
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from outlast.core.codec import MAX_VALUE_BYTES, Json
from outlast.core.durations import retry_after, seconds
from outlast.core.error_codes import ErrorCode
from outlast.core.errors import OutlastError
from outlast.core.messages import Cost, Message
from outlast.core.secrets import MASK, MIN_MASKED, masked

MAX_REASON = 2_000

_NO_CREDIT = re.compile(
    r"insufficient_quota|billing_hard_limit_reached|credit balance is too low|insufficient balance",
    re.IGNORECASE,
)
_MODERATED = ("content_policy_violation", "content_filter", "moderation_blocked")
_TOO_LONG = re.compile(
    r"context.(length|window|size)|(prompt|input) (is )?too long|maximum prompt length"
    r"|(input|prompt) token count.*exceeds|exceeded model token limit|input tokens exceeded"
    r"|exceeds the max(imum)? (allowed )?input|reduce the length of the messages"
    r"|range of input length|total tokens.{0,40}exceed|request.too.large",
    re.IGNORECASE,
)
"""Providers have no common code for a prompt that does not fit."""
_STATUS_OF = {
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
}
"""The HTTP status to assume for an error inside a stream, which has no status of its own."""
_WAIT_IN_TEXT = re.compile(
    r"(?:retryDelay\W+|(?:try again|retry) (?:in|after) )((?:\d+(?:\.\d+)? ?[a-z]+)+)", re.I
)


class ModelError(OutlastError):
    """A failed model call, with the details that workarounds, fallbacks and charging need."""

    reason: str = ""
    """The provider's own error message."""
    details: Mapping[str, Json] = {}
    cost: Cost | None = None
    """What the provider says that the call had used."""
    is_unreachable: bool = False
    is_slow: bool = False
    """Whether the call failed by timing out."""


@dataclass(frozen=True)
class ErrorReader:
    """Reads the failures of one provider, and keeps its credentials out of them."""

    url: str
    secrets: Iterable[str | None] = field(default=(), repr=False)

    def failure(
        self, status: int | None, body: Json, headers: Mapping[str, str] | None = None
    ) -> ModelError:
        details, reason = _unwrapped(body)
        labels = [str(details.get(member)) for member in ("code", "type")]
        status = status or _status_in(labels)
        reason = self._masked(reason)[:MAX_REASON]
        code = _code(status, labels, reason, details)
        problem = f"The model provider failed{f' ({status})' if status else ''}: {reason}"
        error = ModelError(code, problem)
        error.reason, error.details = reason, details
        if error.transient:
            error.retry_after = _wait(headers or {}, details)
        return error

    def refusal(self, reason: str) -> ModelError:
        """For a request that was never sent, because the library or an SDK would not send it."""
        error = ModelError(
            "model_request_refused",
            f"The model could not be called. {self._masked(reason)[:MAX_REASON]}",
        )
        error.reason = error.message
        return error

    def unreachable(self, cause: BaseException) -> ModelError:
        error = self.failure(None, f"{self._address} cannot be reached ({_root(cause)})")
        error.is_unreachable, error.is_slow = True, "Timeout" in type(cause).__name__
        return error

    def silent(self, duration: float | None) -> ModelError:
        how_long = f"for {duration:g} s" if duration else "in time"
        error = self.failure(None, f"{self._address} took the request, and sent nothing {how_long}")
        error.is_slow = True
        return error

    def broken(self, cause: BaseException) -> ModelError:
        return self.failure(None, f"the connection to {self._address} broke ({_root(cause)})")

    @contextlib.asynccontextmanager
    async def watchdog(self, silence: float | None) -> AsyncIterator[Callable[[], None]]:
        """Time out when the provider sends nothing for `silence` seconds.

        Call the yielded function for each piece of the reply, but not for a keep-alive.
        """
        loop = asyncio.get_running_loop()

        def feed() -> None:
            due = deadline.when()
            if silence and due and loop.time() + silence * 0.99 > due:  # Not at every token.
                deadline.reschedule(loop.time() + silence)

        try:
            async with asyncio.timeout(silence) as deadline:
                yield feed
        except TimeoutError:
            raise self.silent(silence) from None

    def of_transport(self, error: BaseException, silence: float | None) -> ModelError:
        """Convert an error of the HTTP client."""
        import httpx2

        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
            return self.unreachable(error)
        return self.silent(silence) if isinstance(error, httpx2.ReadTimeout) else self.broken(error)

    @property
    def _address(self) -> str:
        parts = urlsplit(self.url)
        return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()

    def _masked(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, MASK) if secret and len(secret) >= MIN_MASKED else text
        return str(masked(text))


def incomplete(reply: Message) -> OutlastError:
    cause = "the provider's filter" if reply.completion == "filtered" else "the limit of tokens"
    problem = f"The model's reply was cut off by {cause}. It had written: {reply.text!r:.2000}"
    error = OutlastError("model_reply_incomplete", problem)
    error.partial_text = reply.text
    return error


def too_large() -> OutlastError:
    problem = f"The model's reply is over {MAX_VALUE_BYTES // 2**20} MiB and has not ended."
    return OutlastError("value_too_large", problem)


def _root(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error) or type(error).__name__


def _unwrapped(body: Json) -> tuple[dict[str, Json], str]:
    """Return an error's fields and message, after removing any wrapper that a gateway added."""
    if isinstance(body, str):
        with contextlib.suppress(ValueError, RecursionError):
            body = json.loads(body)
    if isinstance(body, list) and body:  # Gemini.
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body.get("Error") or body
    if not isinstance(body, dict):
        return {}, str(body)
    reason = str(body.get("message") or body.get("Message") or body)
    if raw := _metadata(body).get("raw"):  # OpenRouter.
        inner, cause = _unwrapped(raw)
        return body | inner, f"{_metadata(body).get('provider_name') or reason}: {cause}"
    return body, reason


def _metadata(details: Mapping[str, Json]) -> dict[str, Json]:
    found = details.get("metadata")
    return found if isinstance(found, dict) else {}


def _status_in(labels: list[str]) -> int | None:
    known = (
        int(label) if re.fullmatch(r"[45]\d\d", label) else _STATUS_OF.get(label)
        for label in labels
    )
    return next(filter(None, known), None)


def _code(
    status: int | None, labels: list[str], reason: str, details: Mapping[str, Json]
) -> ErrorCode:
    said = " ".join([*labels, reason])
    if status == 402 or _NO_CREDIT.search(said):
        return "model_credit_exhausted"
    if labels[0] in _MODERATED or "flagged_input" in _metadata(details):
        return "model_moderated"
    if status == 429 and "request too large" not in reason.lower():  # Waiting cannot fix that.
        return "model_rate_limited"
    if status in (None, 400, 413, 422, 429, 500) and _TOO_LONG.search(said):
        return "model_context_exceeded"
    if status is None or status in (408, 409) or status >= 500:
        return "model_unavailable"
    return "model_request_refused"


def _wait(headers: Mapping[str, str], details: Mapping[str, Json]) -> float | None:
    """The seconds that the provider asks for, wherever it has put them."""
    inner = _metadata(details).get("headers")
    given = {**(inner if isinstance(inner, dict) else {}), **headers}
    said = {name.lower(): str(value) for name, value in given.items()}
    if (milliseconds := retry_after(said.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1_000
    if (wait := retry_after(said.get("retry-after", ""))) is not None:
        return wait
    in_body = [_duration(text) for text in _WAIT_IN_TEXT.findall(str(details)[: 10 * MAX_REASON])]
    resets = [
        _duration(value)
        for name, value in said.items()
        if name.startswith("x-ratelimit-reset")
        and said.get(name.replace("reset", "remaining")) == "0"
    ]
    return max(filter(None, in_body or resets), default=None)


def _duration(text: str) -> float | None:
    """A length such as `6m0s`, or a moment in seconds or milliseconds since 1970."""
    try:
        length = seconds(text)
    except ValueError:
        return None
    if length < 10**9:
        return length
    return max(0.0, (length / 1_000 if length > 10**12 else length) - time.time())
