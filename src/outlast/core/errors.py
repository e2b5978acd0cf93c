"""The exceptions that Outlast raises, and the exceptions with which a step controls its retries."""

import re
from collections.abc import Iterable, Mapping

from pydantic import ValidationError

from outlast.core.durations import Duration, seconds_or_none
from outlast.core.error_codes import CATALOGUE, ErrorCode, is_error_code

_PREFIX = re.compile(r"^(Value error|Assertion failed), ")
_MEMBER = re.compile(r"[a-z-]+\[.*\]|constrained-[a-z]+")


class OutlastError(Exception):
    """An expected failure, identified by an error code. docs/errors.md lists the codes.

    Args:
        code: Which failure this is. Compare the code, not the message.
        message: An explanation for people.
        retry_after: Seconds to wait before the next attempt, if that is known.
        faults: What is wrong with each field of an invalid value, by the field's dotted path.
    """

    code: ErrorCode
    message: str
    patience: float | None = None
    """If set, a step keeps retrying for this many seconds, without using up its `retries`."""
    partial_text: str | None = None
    """What the model had written, if the code is `model_reply_incomplete`."""

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        *,
        retry_after: float | None = None,
        faults: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.retry_after = retry_after
        self.faults = dict(faults or {})
        """What is wrong with each field of an invalid value, by the field's dotted path."""

    def __reduce__(self) -> tuple[object, ...]:
        """Let it cross between processes. By default, pickle would pass `__init__` only `args`."""
        return type(self).__new__, (type(self), *self.args), vars(self)

    @property
    def transient(self) -> bool:
        """Whether the same call may succeed later. A step retries only transient errors."""
        return CATALOGUE[self.code].transient


class UsageError(OutlastError):
    """The SDK was used in a way that it does not allow. Fix the calling code."""

    def __init__(self, message: str) -> None:
        super().__init__("usage_error", message)


class OutcomeUnknown(OutlastError):
    """A `once` step began and left no result: its effect may or may not have happened.

    Workflow code gets this error when such a step times out or its worker crashes. The step is not
    repeated, so catch the error and find out what happened.

    Example:
        ```python
        try:
            await transfer(amount)  # A step with effect="once".
        except OutcomeUnknown:
            answer = await confirm(f"Does the bank show a transfer of {amount}?")
        ```
    """

    def __init__(self, message: str) -> None:
        super().__init__("outcome_unknown", message)


class NotDone(Exception):
    """Raise this in a step's or a tool's `check=` function if the effect did not happen.

    The step then runs again.
    """


class FatalError(Exception):
    """Raise this in a step to fail it without another attempt."""


class RetryableError(Exception):
    """Raise this in a step to say that nothing happened, so that another attempt is safe.

    This is the only error after which a `once` step is retried. The step's `retries` still applies.

    Args:
        message: Why this attempt failed.
        retry_after: How long to wait before the next attempt. By default, the step's backoff.

    Example:
        ```python
        @step(effect="once")
        async def charge(order_id: str) -> None:
            response = await http.post(f"/orders/{order_id}/charge")
            if response.status_code == 429:
                raise RetryableError("The shop is busy.", retry_after="30s")
            response.raise_for_status()
        ```
    """

    def __init__(self, message: str = "", *, retry_after: Duration | None = None) -> None:
        super().__init__(message)
        self.retry_after = seconds_or_none(retry_after)


def error_in(body: object) -> OutlastError:
    """The error that a runtime's response holds."""
    match body:
        case {"error": {"code": str(code), "message": str(message)}} if is_error_code(code):
            return OutlastError(code, message)
    return OutlastError("runtime_unreachable", f"The reply is not Outlast's: {body!r:.200}")


def faults_in(
    error: ValidationError, *, skip: int = 0, limit: int | None = 10
) -> list[tuple[str, str]]:
    """Return the dotted path and the problem of each invalid field, but not the field's value."""
    found = error.errors(include_url=False, include_input=False)[:limit]
    return [(path_of(fault["loc"][skip:]), _PREFIX.sub("", fault["msg"])) for fault in found]


def path_of(location: Iterable[object]) -> str:
    """Join the parts of a fault's location, except Pydantic's names for a union's members."""
    return ".".join(part for part in map(str, location) if not _MEMBER.fullmatch(part))


def explain(error: ValidationError, *, skip: int = 0) -> str:
    return "; ".join(f"{at}: {fault}" if at else fault for at, fault in faults_in(error, skip=skip))
