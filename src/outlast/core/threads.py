"""Calling an author's function, which may be sync."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import Any


async def invoke(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    """A sync function gets a thread of its own.

    In a pool it would queue while its timeout ran, and could keep the process from exiting.
    """
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    done: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def call() -> None:
        if done.set_running_or_notify_cancel():
            try:
                done.set_result((function(*args, **kwargs), None))
            except BaseException as error:  # As a value: a future cannot hold a StopIteration.
                done.set_result((None, error))

    threading.Thread(target=contextvars.copy_context().run, args=[call], daemon=True).start()
    result, error = await asyncio.wrap_future(done)
    if error is not None:
        raise error
    return await result if inspect.isawaitable(result) else result
