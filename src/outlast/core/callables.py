"""Inspecting any kind of callable: partials, callable objects, wrappers and generators."""

import copy
import functools
import inspect
import itertools
import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

from outlast.core.errors import OutlastError
from outlast.core.threads import invoke

MAX_ITEMS = 1_000_000

VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def underlying(function: Any) -> Any:
    """The plain function or the class whose hints describe a callable."""
    while True:
        function = inspect.unwrap(function)
        if isinstance(function, functools.partial):
            function = function.func
        elif hasattr(function, "__func__"):
            function = function.__func__
        elif inspect.isroutine(function):
            return function
        else:
            is_class = isinstance(function, type)
            return inspect.unwrap(function.__init__ if is_class else type(function).__call__)


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial) and not hasattr(function, "__name__"):
        function = function.func
    in_snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(function).__name__).lower()
    return getattr(function, "__name__", in_snake_case)


def description_of(function: Any) -> str:
    while isinstance(function, functools.partial) and not hasattr(function, "__name__"):
        function = function.func
    own = None if hasattr(function, "__name__") else underlying(function).__doc__
    return inspect.cleandoc(own) if own else inspect.getdoc(function) or ""


def signature_of(function: Any) -> inspect.Signature:
    """Return the signature, without the arguments that a partial has bound."""
    signature = inspect.signature(function)
    bound = getattr(inspect.unwrap(function), "keywords", None)
    bound = bound if isinstance(inspect.unwrap(function), functools.partial) else None
    kept = [p for p in signature.parameters.values() if p.name not in (bound or ())]
    return signature.replace(parameters=kept)


def seen_through(function: Any) -> Any:
    """Apply `functools.wraps` to a `*args, **kwargs` wrapper whose author left it out."""
    if not inspect.isfunction(function):
        return function
    kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
    if not kinds or not all(kind in VARIADIC for kind in kinds):
        return function
    inner = [f for f in inspect.getclosurevars(function).nonlocals.values() if inspect.isroutine(f)]
    return functools.wraps(seen_through(inner[0]))(function) if len(inner) == 1 else function


def is_method(function: Any) -> bool:
    """Whether the function is defined in a class, and is not yet bound to `self` or `cls`."""
    plain = getattr(function, "__func__", function)
    if inspect.ismethod(function) or not inspect.isfunction(plain):
        return False
    first = next(iter(inspect.signature(plain).parameters), None)
    return first in ("self", "cls") and plain.__qualname__.rpartition(".")[0][-1:] not in ("", ">")


def takes_only_keywords(function: Any) -> bool:
    """Whether the outermost function has `**kwargs` and no `*args`, as some wrappers do."""
    if not inspect.isfunction(function):
        return False
    kinds = {p.kind for p in inspect.signature(function, follow_wrapped=False).parameters.values()}
    return inspect.Parameter.VAR_KEYWORD in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds


async def collected(result: object, label: str) -> object:
    """Collect a generator's items in a list. Any other result is returned unchanged."""
    if isinstance(result, AsyncIterator):
        items = []
        async for item in result:
            items.append(item)
            if len(items) > MAX_ITEMS:
                break
    elif isinstance(result, Iterator):
        items = await invoke(list, itertools.islice(result, MAX_ITEMS + 1))
    else:
        return result
    if len(items) > MAX_ITEMS:
        raise OutlastError("value_too_large", f"The {label} yields over {MAX_ITEMS:,} items.")
    return items


def as_called(function: Any) -> Any:
    """Bind a method to a dummy instance, so that its signature has no `self`."""
    return function.__get__(object(), object) if is_method(function) else function


def bound_to(decorated: Any, instance: object, owner: type) -> object:
    """A copy of a step or a tool that calls its method on one instance."""
    if not decorated._is_method:
        return decorated
    bound = copy.copy(decorated)
    bound._function, bound._is_method = decorated._function.__get__(instance, owner), False
    bound._check = decorated._check and functools.partial(decorated._check, instance)
    return decorated if bound._function is decorated._function else bound
