"""Leaving an async iteration early."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterable
from typing import TypeVar, cast

T = TypeVar("T")


def closing_iterator(
    source: AsyncIterable[T],
) -> contextlib.AbstractAsyncContextManager[AsyncGenerator[T]]:
    """Close its generator at once. The collector would close nested ones in any order."""
    return contextlib.aclosing(cast("AsyncGenerator[T]", aiter(source)))
