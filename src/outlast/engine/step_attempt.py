"""One attempt of a step: its time limit, its check after a cut-off, and its failure."""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from datetime import datetime
from typing import Any

from outlast.core.codec import Encoded, Json
from outlast.core.errors import NotDone, OutcomeUnknown, OutlastError
from outlast.core.failures import Failure
from outlast.core.journal import Failed
from outlast.durable.commands import RunStep
from outlast.engine import retries
from outlast.engine.lease_watch import LeaseLapsed, LeaseWatch


async def attempt(command: RunStep) -> Json | Encoded:
    if command.is_in_doubt:
        with contextlib.suppress(NotDone):
            return await _checked(command)
    try:
        async with asyncio.timeout(command.timeout) as deadline:
            return await command.perform()
    except TimeoutError:
        if not deadline.expired():
            raise
    late = f"took more than {command.timeout:g} s"
    if command.is_once:
        raise outcome_unknown(command, late)
    raise TimeoutError(f"The {command.kind} '{command.name}' {late}.")


async def _checked(command: RunStep) -> Json | Encoded:
    if command.check_outcome is None:
        raise outcome_unknown(command, "was cut off, and no longer has a check")
    try:
        async with asyncio.timeout(command.timeout):
            return await command.check_outcome()
    except NotDone:
        raise
    except Exception as error:
        why = f"was cut off, and its check failed with {type(error).__name__}: {error}"
        raise outcome_unknown(command, why.rstrip(".")) from error


@contextlib.contextmanager
def fenced(
    command: RunStep, lease: LeaseWatch, held_at: float, threads: Sequence[Future[Any]]
) -> Iterator[None]:
    """Stop a step that has a check once another worker may have checked it and run it again.

    Any other `once` step is left to finish, because only its late result can settle it.
    """
    if command.check_outcome is None:
        yield
        return
    try:
        with lease.while_held(held_at, lambda: all(thread.done() for thread in threads)):
            yield
    except LeaseLapsed:
        raise outcome_unknown(command, "was stopped, because its worker was silent") from None


async def have_ended(command: RunStep, threads: Sequence[Future[Any]]) -> bool:
    """Wait for the thread of a sync attempt that timed out, since Python cannot stop it.

    It gets the time that the step's remaining attempts would have had.
    """
    if not (running := [asyncio.wrap_future(each) for each in threads if not each.done()]):
        return True
    attempts_left = max(command.retries + 1 - command.attempt, 1)
    return not (await asyncio.wait(running, timeout=(command.timeout or 0) * attempts_left))[1]


def outcome_unknown(command: RunStep, why: str, cause: str | None = None) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"The {command.kind} '{command.name}' {why}, so its outcome is unknown. It may have had "
        f"its effect, and was not repeated. Check before doing it again. {cause or ''}".strip()
    )


def failed(command: RunStep, error: BaseException, now: datetime, began: datetime | None) -> Failed:
    retry_at, patience = (
        retries.next_attempt_at(command, error, now),
        retries.patience_for(command, error),
    )
    if patience and retry_at is None and isinstance(error, OutlastError):
        error.message = (
            f"{error.message.rstrip('.')}. That goes beyond the patience of {patience:g} s."
        )
        error.args = (error.message,)
    return Failed(
        at=now,
        call=command.call,
        error=Failure.of(error),
        attempt=command.attempt,
        started_at=began,
        retry_at=retry_at,
        is_outage=patience is not None,
    )
