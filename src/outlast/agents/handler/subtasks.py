"""`ctx.spawn`: a function of the workspace, as a child run of the same agent and session."""

import asyncio
import functools
import importlib
import inspect
import typing
from collections.abc import Awaitable, Callable, Generator
from typing import Any, Generic, TypeVar

from outlast.agents.handler.effects import as_step
from outlast.agents.records import AgentInput, RunAreas, Task
from outlast.core import hints
from outlast.core.budgets import Limits
from outlast.core.codec import Codec, Encoded, Json
from outlast.core.errors import OutlastError, UsageError
from outlast.core.events import ChildStarted
from outlast.core.messages import Message
from outlast.durable.children import RunHandle
from outlast.durable.instance import require_workflow
from outlast.durable.scope import require_step

T = TypeVar("T")

Function = Callable[..., Awaitable[Any]]


class Subtask(Generic[T]):
    """The handle that `ctx.spawn` returns.

    Await it for the task's result. That raises `run_failed` if the last attempt failed.
    """

    def __init__(self, function: Function, given: AgentInput, retries: int) -> None:
        self._name, self._restore = function.__name__, output_of(function).restore
        self._started = asyncio.ensure_future(self._start(given))
        self._outcome = asyncio.ensure_future(self._follow(retries))

    def __await__(self) -> Generator[Any, None, T]:
        return self._result().__await__()

    async def cancel(self) -> None:
        """Cancel the child run."""
        await (await asyncio.shield(self._started)).cancel()

    async def _result(self) -> T:
        """Wait for the result. Cancelling this wait, as a timeout does, also cancels the child."""
        try:
            return await asyncio.shield(self._outcome)
        except asyncio.CancelledError:
            self._cancelling = asyncio.ensure_future(self.cancel())
            raise

    async def _start(self, given: AgentInput) -> RunHandle[T]:
        async def start() -> str:
            step = require_step()
            return (
                await step.runner.start("agent", step.origin.name, given, id=None, in_session=True)
            ).id

        shown = given.messages[0].content or given.messages[0].payload
        run_id = await as_step(f"spawn {self._name}", shown, start, str, is_safe_in_trial=True)
        require_workflow("A subtask").emit(
            ChildStarted(run_id=run_id, kind="agent", name=self._name)
        )
        return RunHandle(run_id, self._name, self._restore)

    async def _follow(self, retries: int) -> T:
        """Retry the child if it fails. A retry continues there, and repeats no finished step."""
        child = await asyncio.shield(self._started)
        for _ in range(retries):
            try:
                return await child.result()
            except OutlastError as error:
                if error.code not in ("run_failed", "model_reply_incomplete"):
                    raise
            await as_step(
                f"retry {self._name}",
                None,
                functools.partial(_retry, child.id),
                None,
                is_safe_in_trial=True,
            )
        return await child.result()


async def _retry(run_id: str) -> None:
    try:
        await require_step().runner.retry(run_id)
    except OutlastError as error:
        # Either an earlier attempt has already retried the run, or only a person may retry it.
        if error.code not in ("run_state_conflict", "outcome_unknown"):
            raise


async def wait_for_all(subtasks: list[Subtask[Any]]) -> None:
    """Wait for all subtasks, even those never awaited. The run holds its session until they end."""
    for subtask in subtasks:
        if not subtask._outcome.done():
            await asyncio.wait([subtask._outcome])
        subtask._outcome.exception()


def input_for(
    function: Function,
    input: object,
    tools: list[str],
    bindings: list[str],
    limits: Limits | None,
    home: RunAreas,
) -> AgentInput:
    path = f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '<')}"
    if "<" in path or not inspect.iscoroutinefunction(function) or inspect.ismethod(function):
        raise UsageError("A task is `async def task(input, ctx)`, at the top level of a module.")
    hint = _input_type(function)
    input = input.text if isinstance(input, Message) and hint in (Message, str) else input
    codec = Codec[Any](Any if hint is Message else hint, f"The input of {path}")
    value = (stored := codec.store(codec.conform(input))).json
    said: Json = {"content": value} if isinstance(value, str) and value else {"payload": value}
    message = Message(
        role="user",
        kind=None if hint is Message and "content" in said else function.__name__,
        **said,
    )
    own = {} if limits is None else vars(limits) | {"time": limits.seconds}
    task = Task(function=path, tools=tools, bindings=bindings, limits=own)
    given = AgentInput(messages=[message], after=None, home=home, task=task)
    given._exact = stored.exact
    return given


def found(task: Task) -> Function:
    module, _, name = task.function.partition(":")
    try:
        function: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError):
        raise OutlastError("workspace_invalid", f"The task {task.function} is gone.") from None
    return typing.cast(Function, function)


def argument_for(function: Function, message: Message, exact: Json) -> object:
    if (hint := _input_type(function)) is Message:
        return message
    return Codec[Any](hint, "The task's input").restore(
        Encoded(message.content or message.payload, exact)
    )


def output_of(function: Function) -> Codec[Any]:
    return Codec(_hint(function, "return"), f"The result of {function.__name__}")


def _input_type(function: Function) -> Any:
    return _hint(function, next(iter(inspect.signature(function).parameters), ""))


def _hint(function: Function, name: str) -> Any:
    """Resolve only one type hint, because `Context` is often imported only for the type checker."""
    hint = function.__annotations__.get(name, Any)
    return hints.resolved(hint, inspect.unwrap(function).__globals__, {})
