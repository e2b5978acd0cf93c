"""The event loop for workflow code: a ready queue and virtual timers, no sockets, no threads.

Given the same deliveries in the same order, it runs the same callbacks in the same order. That
is all it takes to make `gather`, `TaskGroup`, `timeout` and the rest of asyncio replayable.
"""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import itertools
import sys
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from contextvars import Context
from typing import Any, NoReturn, TypeVar

from outlast.core.error_codes import ErrorCode
from outlast.core.errors import OutlastError
from outlast.core.tracebacks import author_s_line

T = TypeVar("T")

MAX_CALLBACKS_PER_TICK = 500_000

_GatheringFuture = asyncio.tasks._GatheringFuture  # type: ignore[attr-defined]
if sys.version_info >= (3, 13):
    _AS_COMPLETED = asyncio.tasks._AsCompletedIterator.__init__.__code__  # type: ignore[attr-defined]
else:
    _AS_COMPLETED = asyncio.as_completed.__code__

StartTimer = Callable[[float, bool], "asyncio.Future[Any]"]
"""Takes a delay, and True for a sleep or False for a timeout. The future completes when due."""


# asyncio keeps futures in sets, which iterate in hash order. The default hash is a memory address,
# which differs on replay, so these classes use a serial number.
class _Future(asyncio.Future[T]):
    serial: int

    def __hash__(self) -> int:
        return self.serial


class _Task(asyncio.Task[T]):
    serial: int

    def __hash__(self) -> int:
        return self.serial


class _Gathering(_GatheringFuture):  # type: ignore[misc,valid-type]
    serial: int

    def __hash__(self) -> int:
        return self.serial


class _Timer(asyncio.TimerHandle):
    future: "asyncio.Future[Any]"

    def fire(self, future: "asyncio.Future[Any]") -> None:
        if not future.cancelled() and not self.cancelled():
            self._run()


class WorkflowLoop(asyncio.AbstractEventLoop):
    """A deterministic event loop. It runs only inside `tick`, and refuses I/O and threads."""

    def __init__(self, start_timer: StartTimer) -> None:
        self.elapsed = 0.0
        """Virtual seconds since the workflow code first ran."""
        self.refusal: OutlastError | None = None
        """The first forbidden operation's error.

        It is kept here so that no `except` can hide it.
        """
        self._start_timer = start_timer
        self._ready: deque[asyncio.Handle] = deque()
        self._serials = itertools.count(1)
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._generators: dict[AsyncGenerator[Any, Any], None] = {}
        self._ticking = False
        self._closing = False

    @contextlib.contextmanager
    def tick(self) -> Iterator[None]:
        """Act as the running loop inside the block, then run callbacks until none is ready.

        Call it from a plain callback of the outer loop: asyncio allows one current task.
        """
        outer, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(firstiter=self._generators.setdefault, finalizer=lambda _: None)
        self._ticking = True
        try:
            yield
            self._run_ready()
        finally:
            self._ticking = False
            sys.set_asyncgen_hooks(*hooks)
            asyncio._set_running_loop(outer)

    def _run_ready(self) -> None:
        for _ in range(MAX_CALLBACKS_PER_TICK):
            if not self._ready:
                return
            handle = self._ready.popleft()
            if not handle.cancelled():
                # A task re-raises SystemExit after storing it, and it must not end the worker.
                try:  # noqa: SIM105
                    handle._run()
                except SystemExit:
                    pass
        self.fail_run(
            "The workflow code spins without waiting for anything. Await a step or a sleep in it."
        )

    def fail_run(self, reason: str, code: ErrorCode = "body_not_deterministic") -> OutlastError:
        where = self._ticking and author_s_line()
        self.refusal = self.refusal or OutlastError(code, f"{where}: {reason}" if where else reason)
        return self.refusal

    def refuse(self, what: str) -> NoReturn:
        raise self.fail_run(
            f"Workflow code is replayed, so it cannot {what}. Move this into a step."
        ).with_traceback(None)

    def close(self) -> None:
        """Unwind all tasks and async generators. `finally` blocks run, but can start no step."""
        self._closing = True
        for _ in range(10):  # A `finally` may await, and must then be cancelled again.
            if not self._tasks:
                break
            with self.tick():
                for task in list(self._tasks):
                    task.cancel()
        with self.tick():
            for generator in list(self._generators):
                self.create_task(generator.aclose())
        for task in self._tasks:
            task._log_destroy_pending = False  # type: ignore[attr-defined]
        self._ready.clear()

    # Scheduling.

    def time(self) -> float:
        return self.elapsed

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., Any], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        if self._ticking:
            self._ready.append(handle)
        elif not self._closing:
            self.fail_run(
                "The workflow code waits for something that is shared with other code, such as a "
                "module-level lock or queue. Create it in the workflow, or move this into a step."
            )
        return handle

    def call_later(  # type: ignore[override]
        self, delay: float, callback: Callable[..., Any], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        timer = _Timer(self.elapsed + delay, callback, args, self, context)
        is_sleep = getattr(callback, "__name__", "") == "_set_result_unless_cancelled"
        timer.future = self._start_timer(max(delay, 0), is_sleep)
        timer.future.add_done_callback(timer.fire)
        return timer

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., Any], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        return self.call_later(when - self.elapsed, callback, *args, context=context)

    def _timer_handle_cancelled(self, timer: _Timer) -> None:
        timer.future.cancel()

    # Futures and tasks.

    def create_future(self) -> "asyncio.Future[Any]":
        if sys.version_info < (3, 12) and _called_from(asyncio.wait_for.__code__, within=1):
            raise self.fail_run(
                "asyncio.wait_for schedules differently from Python 3.12 on, so an upgrade would "
                "strand this run. Use `async with asyncio.timeout(...)` instead."
            )
        future: _Future[Any] = _Future(loop=self)
        future.serial = next(self._serials)
        return future

    def create_task(self, coro: Coroutine[Any, Any, T], **options: Any) -> "asyncio.Task[T]":  # type: ignore[override, unused-ignore]
        if _called_from(_AS_COMPLETED, within=4):
            coro.close()
            raise self.fail_run(
                "asyncio.as_completed starts bare coroutines in an order that differs on replay. "
                "Wrap each in asyncio.create_task first."
            )
        options.pop("eager_start", None)
        task: _Task[T] = _Task.__new__(_Task)
        task.serial = next(self._serials)  # __init__ already hashes the task.
        _Task.__init__(task, coro, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def get_debug(self) -> bool:
        # `gather` makes its future without create_future. This is the one call that its
        # constructor makes on the loop, and so the one chance to give it a stable hash.
        caller = sys._getframe(1)
        if caller.f_code is _GatheringFuture.__init__.__code__:
            future = caller.f_locals["self"]
            future.__class__, future.serial = _Gathering, next(self._serials)
        return False

    def get_task_factory(self) -> None:
        return None

    def is_running(self) -> bool:
        return self._ticking

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        """Log nothing: a step's failure is in the journal, and every replay would log it again."""


def _called_from(code: object, *, within: int) -> bool:
    frame = sys._getframe(1)
    for _ in range(within):
        if (frame := frame.f_back) is None:  # type: ignore[assignment]
            return False
        if frame.f_code is code:
            return True
    return False


def _refuse(loop: WorkflowLoop, method: str, *args: object, **kwargs: object) -> NoReturn:
    threads = method in ("run_in_executor", "call_soon_threadsafe", "set_default_executor")
    loop.refuse(f"use threads ({method})" if threads else f"do I/O ({method})")


for _name, _ in inspect.getmembers(asyncio.AbstractEventLoop, inspect.isfunction):
    if _name not in vars(WorkflowLoop):
        setattr(WorkflowLoop, _name, functools.partialmethod(_refuse, _name))


async def between_tasks(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a function from a plain callback of the running loop, as `WorkflowLoop.tick` needs."""
    loop = asyncio.get_running_loop()
    done: asyncio.Future[Any] = loop.create_future()

    def call() -> None:
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            if not done.cancelled():
                done.set_exception(error)
        else:
            if not done.cancelled():
                done.set_result(result)

    loop.call_soon(call, context=contextvars.Context())
    return await done
