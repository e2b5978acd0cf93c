"""`@workflow`: an async function that can be suspended, and resumed by replaying its journal."""

import functools
import inspect
import sys
import typing
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, overload

from outlast.core.budgets import Limits
from outlast.core.codec import Encoded
from outlast.core.errors import OutlastError, UsageError
from outlast.core.ids import checked_name, checked_run_id
from outlast.core.notifications import EventType
from outlast.core.runs import DEFAULT_QUEUE, Concurrency, OnChange, Priority, RunKind
from outlast.core.schedules import next_tick
from outlast.core.signatures import Signature
from outlast.durable.awaiting import Unawaited, must_be_awaited
from outlast.durable.children import RunHandle, start_run
from outlast.durable.policy import RunPolicy, checked_events, checked_on_change, checked_priority
from outlast.durable.scope import current_step
from outlast.durable.steps import check_decorated
from outlast.flow import Debounce, FlowControl, MaxConcurrent, Rate
from outlast.webhooks import Verifier, Webhook, checked_webhook

P = ParamSpec("P")
R = TypeVar("R")


class Workflow(Generic[P, R]):
    """A function decorated with `@workflow`. Call `start` to execute it as a durable run."""

    kind: RunKind = "workflow"
    stamp: Mapping[str, str | None] = {}

    def __init__(
        self,
        function: Callable[P, Coroutine[Any, Any, R]],
        *,
        name: str | None,
        concurrency: Concurrency | MaxConcurrent,
        cron: str | None,
        timezone: str,
        priority: Priority | None = None,
        rate: Rate | None = None,
        debounce: Debounce | None = None,
        limits: Limits | None = None,
        webhook: Webhook | Verifier | None = None,
        on: EventType | Sequence[EventType] = (),
        queue: str = DEFAULT_QUEUE,
        on_change: OnChange | None = None,
    ) -> None:
        check_decorated(function)
        functools.update_wrapper(self, function)
        self.name = checked_name("a workflow", name or function.__name__)
        if not inspect.iscoroutinefunction(function):
            raise UsageError(f"The workflow '{self.name}' must be defined with `async def`.")
        self.function = function
        self.description = inspect.getdoc(function) or ""
        self.signature = Signature(function, f"workflow '{self.name}'")
        self.signature.require_named_parameters()
        at_once = concurrency if isinstance(concurrency, MaxConcurrent) else None
        flow = FlowControl("workflow", self.name, at_once, rate, debounce).check(
            self.signature.names
        )
        self.policy = RunPolicy(
            checked_priority(priority),
            flow,
            self.signature.restore,
            checked_events(on),
            checked_name("a queue", queue),
            checked_on_change(on_change),
        )
        if not isinstance(limits, Limits | None):
            raise UsageError("limits= takes Limits(cost=, ...), from outlast.flow.")
        self.limits = limits.as_chosen if limits else None
        self.webhook = checked_webhook(webhook, self.signature)
        concurrency = "concurrent" if isinstance(concurrency, MaxConcurrent) else concurrency
        if debounce and concurrency != "concurrent":
            raise UsageError(
                f"The workflow '{self.name}' cannot be both debounced and {concurrency}. Use "
                "concurrency=MaxConcurrent(1, hold_while_waiting=True)."
            )
        if concurrency not in typing.get_args(Concurrency):
            raise UsageError(
                f"The workflow '{self.name}' has the concurrency {concurrency!r}. Use concurrent, "
                "serial, exclusive or MaxConcurrent(n)."
            )
        self.concurrency: Concurrency = concurrency
        self.cron, self.timezone = cron, timezone
        if cron is not None:
            next_tick(cron, timezone, datetime.now(UTC))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        """Run the function inline: as part of the calling workflow, or else as plain Python."""
        if step := current_step():
            raise UsageError(
                f"The workflow '{self.name}' was called inside the step or tool "
                f"'{step.step.name}', where none of its steps would be journalled. Use "
                f"`await {self.name}.start(...)`, or list the workflow among the agent's tools."
            )
        return Unawaited(self.function(*args, **kwargs), self.name, sys._getframe(1))

    @must_be_awaited
    async def start(self, *args: P.args, **kwargs: P.kwargs) -> RunHandle[R]:
        """Start the workflow as a new run. If another run starts it, the new run is a child."""
        return await self.options().start(*args, **kwargs)

    def options(
        self, *, id: str | None = None, detached: bool = False, priority: Priority | None = None
    ) -> "Starter[P, R]":
        """Set options for starting the workflow: `refund.options(id="A1").start(...)`.

        Args:
            id: The run's id. Starting again with the same id and input returns the same run.
            detached: If true, a child run continues even if its parent fails or is cancelled.
            priority: In place of the workflow's own, and of that of the run which starts it.
        """
        return Starter(
            self, None if id is None else checked_run_id(id), detached, checked_priority(priority)
        )

    def validate(self, input: object) -> Encoded:
        """Validate the input of a new run, and return it in its stored form."""
        if not isinstance(input, dict):
            problem = f"The input of the workflow '{self.name}' must be an object of arguments."
            raise OutlastError("workflow_input_invalid", problem)
        try:
            return self.signature.store(self.signature.validate(input))
        except OutlastError as error:
            if error.code != "value_invalid":
                raise
            raise OutlastError(
                "workflow_input_invalid", error.message, faults=error.faults
            ) from None

    def prepare(self, input: Encoded) -> Callable[[], Awaitable[Encoded]]:
        arguments, output = self.signature.restore(input), self.signature.output

        async def main() -> Encoded:
            return output.store(
                output.conform(await self.signature.begin(arguments, self.function))
            )

        return main


@dataclass(frozen=True)
class Starter(Generic[P, R]):
    """A workflow together with the options from `Workflow.options`."""

    _workflow: Workflow[P, R]
    _id: str | None
    _is_detached: bool
    _priority: Priority | None

    @must_be_awaited
    async def start(self, *args: P.args, **kwargs: P.kwargs) -> RunHandle[R]:
        """Start the workflow as a new run, with these options."""
        workflow = self._workflow
        input = workflow.signature.by_name(workflow.signature.bind(args, kwargs))
        run_id = await start_run(
            "workflow",
            workflow.name,
            input,
            self._id,
            detached=self._is_detached,
            priority=self._priority,
        )
        return RunHandle(run_id, workflow.name, workflow.signature.output.restore)


class _WorkflowDecorator(Protocol):
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Workflow[P, R]: ...


@overload
def workflow(function: Callable[P, Coroutine[Any, Any, R]], /) -> Workflow[P, R]: ...
@overload
def workflow(
    *,
    name: str | None = None,
    concurrency: Concurrency | MaxConcurrent = "concurrent",
    cron: str | None = None,
    timezone: str = "UTC",
    priority: Priority | None = None,
    rate: Rate | None = None,
    debounce: Debounce | None = None,
    limits: Limits | None = None,
    webhook: Webhook | Verifier | None = None,
    on: EventType | Sequence[EventType] = (),
    queue: str = DEFAULT_QUEUE,
    on_change: OnChange | None = None,
) -> _WorkflowDecorator: ...
def workflow(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    concurrency: Concurrency | MaxConcurrent = "concurrent",
    cron: str | None = None,
    timezone: str = "UTC",
    priority: Priority | None = None,
    rate: Rate | None = None,
    debounce: Debounce | None = None,
    limits: Limits | None = None,
    webhook: Webhook | Verifier | None = None,
    on: EventType | Sequence[EventType] = (),
    queue: str = DEFAULT_QUEUE,
    on_change: OnChange | None = None,
) -> object:
    """Make an async function a workflow. Its type hints validate its input and output.

    The function is replayed whenever its run resumes, so it must be deterministic. Do all I/O in
    steps, and use `now`, `uuid` and `random` from this package.

    Args:
        name: The name in the API and in stored runs. By default, the function's name.
        concurrency: With `"concurrent"`, runs may overlap. With `"serial"`, they execute one at a
            time, in order. With `"exclusive"`, a run cannot start while any other workflow run is
            unfinished, and the reverse. `MaxConcurrent(n)`, from `outlast.flow`, sets a number.
        cron: A cron expression. The workflow is started at those times, with no arguments.
        timezone: The time zone of `cron`, such as `"Europe/Paris"`.
        priority: `"high"`, `"normal"` or `"low"`. By default a child has that of its parent.
        rate: `Rate("100/min")`: how often a run may begin.
        debounce: `Debounce("30s")`: a burst of starts is one run, with the last input.
        limits: The budget for model calls that a run shares with its children.
        webhook: Serves `POST /api/webhooks/NAME` to a sender from `outlast.webhooks`, such as
            `Stripe(...)`, or to whomever your function accepts. The body is the first argument.
        on: Events of other runs, such as `"run_failed"`, that start it with a `Notification`.
        queue: Its runs execute only on the workers that were started with `--queue` and this name.
        on_change: With `"pin"`, a run that the deployed code does not fit finishes on the release
            that it last ran on. With `"block"` it waits. By default, as `outlast.toml` says.

    Example:
        ```python
        @workflow
        async def refund(order_id: str) -> str:
            order = await find_order(order_id)  # A step.
            decision = await request_approval(title=f"Refund {order.total}?")
            return decision.status
        ```
    """
    make = functools.partial(
        Workflow,
        name=name,
        concurrency=concurrency,
        cron=cron,
        timezone=timezone,
        priority=priority,
        rate=rate,
        debounce=debounce,
        limits=limits,
        webhook=webhook,
        on=on,
        queue=queue,
        on_change=on_change,
    )
    return make(function) if function else make
