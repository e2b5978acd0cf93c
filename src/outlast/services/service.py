"""What every service does around a call: check that it is allowed, and return a `Result`."""

import functools
from collections.abc import Awaitable, Callable, Coroutine
from datetime import datetime
from typing import Any, ClassVar, Concatenate, ParamSpec, TypeVar

from outlast.core.contract import Capability
from outlast.core.durations import Duration, later, seconds
from outlast.core.errors import OutlastError, UsageError
from outlast.core.events import Notice
from outlast.core.results import Err, FailedWrite, Ok, Result
from outlast.db.database import Database
from outlast.durable.instance import current_workflow
from outlast.durable.scope import StepScope, current
from outlast.services.platform import Platform
from outlast.services.scope import Scope

P = ParamSpec("P")
T = TypeVar("T")
M = TypeVar("M", bound="Service")

MAX_KEYS = 1_000


class Service:
    """The base class of the client's services. Each names the capability that it needs."""

    capability: ClassVar[Capability]

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @property
    def _platform(self) -> Platform:
        return self._scope.platform

    @property
    def _store(self) -> Database:
        return self._platform.store

    @property
    def _now(self) -> datetime:
        return self._platform.clock.now()

    @property
    def _author(self) -> str | None:
        """The id of the current run, which is recorded as the author of a change."""
        where = current.get()
        return where.origin.run_id if where else None

    def _after(self, duration: Duration) -> datetime:
        try:
            return later(self._now, seconds(duration))
        except (ValueError, TypeError) as error:
            raise OutlastError("request_invalid", str(error)) from None

    async def _enter(self, method: str) -> None:
        refuse_in_workflow(method)
        await self._platform.enter(self.capability)


def refuse_in_workflow(what: str) -> None:
    if instance := current_workflow():
        instance.loop.refuse(f"use the ambient client ({what})")


Method = Callable[Concatenate[M, P], Awaitable[T]]
Operation = Callable[Concatenate[M, P], Coroutine[Any, Any, Result[T]]]


def operation(method: Method[M, P, T], *, is_write: bool = False) -> Operation[M, P, T]:
    """Wrap a service method so that it returns a `Result` instead of raising `OutlastError`.

    The wrapper first checks that the caller is not workflow code, and that the runtime offers the
    service's capability.
    """

    @functools.wraps(method)
    async def call(service: M, /, *args: P.args, **kwargs: P.kwargs) -> Result[T]:
        refuse_in_workflow(method.__qualname__)

        async def work() -> T:
            await service._platform.enter(service.capability)
            return await method(service, *args, **kwargs)

        return await as_result(method.__qualname__, work(), is_write=is_write)

    return call


def write_operation(method: Method[M, P, T]) -> Operation[M, P, T]:
    """Like `operation`, for a method that writes. A step fails if it ignores the `Err`."""
    return operation(method, is_write=True)


async def as_result(label: str, work: Awaitable[T], *, is_write: bool = False) -> Result[T]:
    """Turn an expected failure into an `Err`, and add a warning to the current run's events."""
    try:
        return Ok(await work)
    except UsageError:
        raise
    except OutlastError as error:
        if where := current.get():
            step_id = where.step.step_id if isinstance(where, StepScope) else None
            message = f"{label.lower()} gave {error.code}: {error.message}"
            where.emit(Notice(level="warning", message=message, code=error.code, step_id=step_id))
        if not is_write or not isinstance(where, StepScope):
            return Err(error)
        where.failed_writes.append(failed := FailedWrite(error))
        return failed


def checked_keys(keys: object) -> list[str]:
    if isinstance(keys, str) or not isinstance(keys, list | tuple | set | frozenset):
        raise UsageError("get_many takes a list of names.")
    if len(keys) > MAX_KEYS:
        raise OutlastError("request_invalid", f"get_many takes {MAX_KEYS:,} names at most.")
    return list(keys)
