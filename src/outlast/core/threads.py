"""Calling an author's function, which may be sync."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

started: ContextVar["list[concurrent.futures.Future[Any]] | None"] = ContextVar(
    "outlast_threads", default=None
)
"""Where `invoke` lists its threads, for a caller that must know when they have ended."""


async def invoke(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """Call a sync or async function. A sync function runs in a new thread.

    A thread pool is not used: the call could wait in the pool's queue while its timeout ran, and a
    pool's thread could keep the process from exiting.
    """
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    done: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def call() -> None:
        if done.set_running_or_notify_cancel():
            try:
                done.set_result((function(*args, **kwargs), None))
            except BaseException as error:  # Not `set_exception`, which fails for StopIteration.
                done.set_result((None, error))

    if (threads := started.get()) is not None:
        threads.append(done)
    threading.Thread(target=contextvars.copy_context().run, args=[call], daemon=True).start()
    result, error = await asyncio.wrap_future(done)
    if error is not None:
        raise error
    return await result if inspect.isawaitable(result) else result


@contextlib.contextmanager
def executors_with_context(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Have `run_in_executor` carry context variables into its thread, as `to_thread` does.

    Without them a tool's code would not know its agent, and would read the workspace's values.
    """
    plain, had_own = loop.run_in_executor, "run_in_executor" in vars(loop)

    def carrying(executor: Any, function: Callable[..., Any], *args: object) -> Any:
        if isinstance(executor, concurrent.futures.ThreadPoolExecutor | None):
            return plain(executor, contextvars.copy_context().run, function, *args)
        return plain(executor, function, *args)

    vars(loop)["run_in_executor"] = carrying
    try:
        yield
    finally:
        if not had_own:
            vars(loop).pop("run_in_executor", None)
