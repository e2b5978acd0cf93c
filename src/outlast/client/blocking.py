"""The client for code that is not async. Each call runs the async one on a thread of its own."""

import functools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from anyio.from_thread import start_blocking_portal

from outlast.client.asynchronous import AsyncClient, AsyncHandle
from outlast.core.events import Event

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Any, P], Awaitable[T]],
) -> Callable[Concatenate[Any, P], T]:
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with start_blocking_portal() as portal:
            return portal.call(lambda: method(self._inner, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


def _starting(
    method: Callable[Concatenate[Any, P], Awaitable[AsyncHandle]],
) -> Callable[Concatenate[Any, P], "Handle"]:
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Handle:
        return Handle(_blocking(method)(self, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


class Handle:
    """`AsyncHandle`, with methods that block."""

    def __init__(self, inner: AsyncHandle) -> None:
        self.id, self._inner = inner.id, inner

    get = _blocking(AsyncHandle.get)
    result = _blocking(AsyncHandle.result)
    cancel = _blocking(AsyncHandle.cancel)
    waits = _blocking(AsyncHandle.waits)
    give_feedback = _blocking(AsyncHandle.give_feedback)

    def events(self, after: int = 0) -> Iterator[Event]:
        """Yield the run's events after a `seq` until it ends. A broken stream is resumed."""
        stream = self._inner.events(after)

        async def following() -> Event | None:
            return await anext(stream, None)

        with start_blocking_portal() as portal:  # Its loop closes the stream when it ends.
            while event := portal.call(following):
                yield event


class Client:
    """`AsyncClient`, with methods that block. Threads may share one.

    Example:
        ```python
        client = Client("http://127.0.0.1:4242")
        print(client.send("support", "Where is A1?").result(timeout=60))
        ```
    """

    def __init__(self, url: str, key: str | None = None, *, retries: int = 8) -> None:
        self._inner = AsyncClient(url, key, retries=retries)

    start = _starting(AsyncClient.start)
    send = _starting(AsyncClient.send)
    runs = _blocking(AsyncClient.runs)
    resume_hook = _blocking(AsyncClient.resume_hook)
    waits = _blocking(AsyncClient.waits)
    answer = _blocking(AsyncClient.answer)
    approve = _blocking(AsyncClient.approve)
    reject = _blocking(AsyncClient.reject)
    sessions = _blocking(AsyncClient.sessions)
    session = _blocking(AsyncClient.session)
    delete_session = _blocking(AsyncClient.delete_session)

    def handle(self, run_id: str) -> Handle:
        """Return the handle of a run that has been started before."""
        return Handle(self._inner.handle(run_id))

    def on_behalf_of(
        self, user: str, tenant: str | None = None, *, roles: Sequence[str] = ()
    ) -> Self:
        """Return a client that acts as this person, and reaches only their data."""
        other = object.__new__(type(self))
        other._inner = self._inner.on_behalf_of(user, tenant, roles=roles)
        return other
