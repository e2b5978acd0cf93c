"""Detects a forgotten `await`, which would otherwise silently skip a step or an approval."""

import dis
import functools
import sys
from collections.abc import Callable, Coroutine, Generator
from types import FrameType
from typing import Any, NoReturn, TypeVar, cast

from outlast.core.errors import UsageError
from outlast.durable.instance import current_workflow

F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])

_DISCARD = dis.opmap["POP_TOP"]
_CACHE = dis.opmap["CACHE"]


class Unawaited(Coroutine[Any, Any, Any]):
    """A coroutine that raises if it is discarded, tested or read instead of being awaited."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any], name: str, caller: FrameType) -> None:
        self._coroutine = coroutine
        self.__qualname__ = self._name = name
        code, position = caller.f_code.co_code, caller.f_lasti + 2
        while code[position] == _CACHE:
            position += 2
        if code[position] == _DISCARD:  # The call is a statement of its own.
            self._object()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    def __bool__(self) -> bool:
        self._object()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"{self._name}(...) has no '{name}' before it is awaited. Add `await`."
        )

    def _object(self) -> NoReturn:
        self.close()
        problem = f"{self._name}(...) was called without `await`, so it did nothing."
        instance = current_workflow()
        raise instance.loop.fail_run(problem, "usage_error") if instance else UsageError(problem)


def must_be_awaited(function: F) -> F:
    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> Unawaited:
        return Unawaited(function(*args, **kwargs), function.__name__, sys._getframe(1))

    return cast(F, call)
