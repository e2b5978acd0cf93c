"""`@transaction`: a step whose write to the author's database happens exactly once."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from outlast.core.durations import Duration
from outlast.core.errors import UsageError
from outlast.core.signatures import Signature
from outlast.durable.steps import Step

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession

P = ParamSpec("P")
R = TypeVar("R")


def _as_step(
    function: Callable[..., Any], *, name: str | None, retries: int, timeout: Duration | None
) -> Step[..., Any]:
    signature = inspect.signature(function)
    if not inspect.iscoroutinefunction(function) or not signature.parameters:
        problem = f"Define the transaction '{function.__name__}' as `async def f(session, ...)`."
        raise UsageError(problem)
    session, *parameters = signature.parameters.values()

    @functools.wraps(function)
    async def once(*args: object, **kwargs: object) -> object:
        from outlast.services.app_database.receipts import exactly_once

        return await exactly_once(function, args, kwargs, outer)

    once.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    once.__annotations__ = {k: v for k, v in function.__annotations__.items() if k != session.name}
    outer = Signature(once, f"transaction '{name or function.__name__}'")
    return Step(once, name=name, retries=retries, timeout=timeout, effect="idempotent")


class _TransactionDecorator(Protocol):
    def __call__(
        self, function: Callable[Concatenate["AsyncSession", P], Coroutine[Any, Any, R]], /
    ) -> Step[P, R]: ...


@overload
def transaction(
    function: Callable[Concatenate["AsyncSession", P], Coroutine[Any, Any, R]], /
) -> Step[P, R]: ...
@overload
def transaction(
    *, name: str | None = None, retries: int = 3, timeout: Duration | None = None
) -> _TransactionDecorator: ...
def transaction(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    retries: int = 3,
    timeout: Duration | None = None,
) -> object:
    """Make an async function a step whose database writes happen exactly once.

    The function receives a SQLAlchemy session as its first argument, which callers leave out. The
    session commits when the function returns, and rolls back if it raises. The result is stored in
    the same transaction, so a crash cannot repeat or lose the write.

    Args:
        name: The step's name in the journal. Give the old name here when you rename the function.
        retries: How many more attempts may follow a failed first attempt.
        timeout: The time that each attempt may take, in seconds or as a duration such as `"5m"`.

    Example:
        @transaction
        async def add_order(session: AsyncSession, id: str, item: str) -> str:
            session.add(OrderRow(id=id, item=item))
            return id

        @workflow
        async def sell(id: str) -> str:
            return await add_order(id, "Matcha whisk")
    """
    make = functools.partial(_as_step, name=name, retries=retries, timeout=timeout)
    return make(function) if function else make
