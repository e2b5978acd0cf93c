"""`@step`: a function whose result is recorded, so that once finished it never runs again."""

import contextlib
import copy
import functools
import sys
import typing
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, overload

from outlast.core.callables import as_called, bound_to, collected, is_method, name_of
from outlast.core.codec import Encoded
from outlast.core.durations import Duration, seconds, seconds_or_none
from outlast.core.errors import OutlastError, UsageError
from outlast.core.fingerprints import canonical, fingerprint
from outlast.core.ids import checked_label
from outlast.core.journal import Effect
from outlast.core.limits import Limit
from outlast.core.results import Err, Ok
from outlast.core.secrets import refuse_revealed
from outlast.core.signatures import Signature
from outlast.core.threads import invoke
from outlast.durable.awaiting import Unawaited
from outlast.durable.commands import FIRST_BACKOFF, RunStep
from outlast.durable.instance import WorkflowInstance, current_workflow
from outlast.flow import FlowControl, MaxConcurrent, Rate

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")

Backoff = Duration | Sequence[Duration]


class Step(Generic[P, R]):
    """A function decorated with `@step`. In workflow code, each call to it is journalled."""

    def __init__(
        self,
        function: Callable[P, Any],
        *,
        name: str | None,
        retries: int,
        timeout: Duration | None,
        effect: Effect | None,
        backoff: Backoff = FIRST_BACKOFF,
        check: Callable[..., Any] | None = None,
        concurrency: MaxConcurrent | None = None,
        rate: Rate | None = None,
    ) -> None:
        check_decorated(function)
        functools.update_wrapper(self, function, updated=())
        self.name = checked_label("A step's name", name or name_of(function))
        self._function, self._is_method = function, is_method(function)
        self.signature = Signature(as_called(function), f"step '{self.name}'")
        check_options(self.signature.label, effect or "idempotent", retries, check)
        self._check = check
        self.flow = FlowControl("step", self.name, concurrency, rate).check(self.signature.names)
        self._effect = effect
        self._retries = retries
        self._backoff = _pauses(self.signature.label, backoff)
        self._timeout = seconds_or_none(timeout)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: "Step[Concatenate[Any, Q], R]", instance: object, owner: type
    ) -> "Step[Q, R]": ...
    def __get__(self, instance: object, owner: type) -> object:
        """Bind a step that is a method to its instance. The instance is not part of a call's id."""
        return bound_to(self, instance, owner)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        if self._is_method and args:  # As in `Base.charge(self, 5)`.
            on_instance: Any = self.__get__(args[0], type(args[0]))
            return typing.cast(Coroutine[Any, Any, R], on_instance(*args[1:], **kwargs))
        if instance := current_workflow():
            call = self._journalled(instance, self._command(instance, args, kwargs))
        else:
            call = self._in_place(args, kwargs)
        return Unawaited(call, self.name, sys._getframe(1))

    async def _in_place(self, args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
        return await collected(await invoke(self._function, *args, **kwargs), self.signature.label)

    async def _journalled(self, instance: WorkflowInstance, command: RunStep) -> R:
        return typing.cast(R, await instance.issue(command))

    def _command(
        self, instance: WorkflowInstance, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> RunStep:
        signature = self.signature
        arguments = signature.bind(args, kwargs)
        output = signature.output
        try:
            shown = canonical(arguments)
        except ValueError as error:
            problem = f"An argument of the {signature.label} has no JSON form: {error}."
            raise OutlastError("value_invalid", problem) from None
        # Copy the arguments: the caller may change them after the call, and so may each attempt.
        frozen = copy.deepcopy(arguments)

        async def perform(function: Callable[..., Any]) -> Encoded:
            given = copy.deepcopy(frozen)
            values = signature.validate(signature.by_name(given))
            result = await signature.call(values, function, *signature.unnamed(given))
            with after_its_effect(signature, result):
                stored = output.store(output.conform(result))
            refuse_revealed([stored.json, stored.exact], f"The result of the {signature.label}")
            return stored

        if instance.origin.is_first_format:
            spellings = map(fingerprint, [[args, kwargs], *signature.spellings(arguments)])
            known_by = instance.journalled_as(self.name, spellings) or fingerprint([args, kwargs])
        else:
            known_by = fingerprint({n: shown[n] for n in signature.without_defaults(arguments)})

        def limits() -> list[Limit]:
            values = functools.partial(signature.validate, signature.by_name(frozen))
            return self.flow.limits(values, instance.origin.partition)

        return RunStep(
            limits=limits if self.flow else None,
            name=self.name,
            fingerprint=known_by,
            input=shown,
            perform=functools.partial(perform, self._function),
            check_outcome=self._check and functools.partial(perform, self._check),
            accept=lambda given: output.store(output.decode(given)),
            restore=output.restore,
            effect=self._effect or "idempotent",
            is_effect_stated=self._effect is not None,
            retries=self._retries,
            backoff=self._backoff,
            timeout=self._timeout,
        )


@contextlib.contextmanager
def after_its_effect(signature: Signature, result: object) -> Iterator[None]:
    """Guard the storing of a result: an error raised here says that the function did run."""
    if isinstance(result, Ok | Err):
        raise UsageError(f"The {signature.label} returned a Result. Call `.unwrap()` on it.")
    try:
        yield
    except OutlastError as error:
        problem = f"{error.message.rstrip('.')}. It did run, so any effect has happened."
        raise OutlastError(error.code, problem) from None


def check_decorated(function: object) -> None:
    if not callable(function) and not isinstance(function, classmethod):
        raise UsageError(f"A decorator's options go by keyword, as in name={function!r}.")


def check_options(label: str, effect: Effect, retries: int, check: object = None) -> None:
    if check is not None and (effect != "once" or not callable(check)):
        raise UsageError(f'The {label} has check=, which takes a function and needs effect="once".')
    if effect not in typing.get_args(Effect):
        raise UsageError(f"The {label} has the effect {effect!r}. Use read, idempotent or once.")
    if not isinstance(retries, int) or retries < 0:
        raise UsageError(f"The {label} has retries={retries!r}. Use a whole number from 0.")


def _pauses(label: str, backoff: Backoff) -> float | tuple[float, ...]:
    try:
        if isinstance(backoff, str) or not isinstance(backoff, Sequence):
            return seconds(backoff)
        if backoff:
            return tuple(map(seconds, backoff))
    except (TypeError, ValueError):
        pass
    raise UsageError(
        f"The {label} has backoff={backoff!r}. Use a duration such as '10s', or a list of them."
    )


class _StepDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Step[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Step[P, R]: ...


@overload
def step(function: Callable[P, Coroutine[Any, Any, R]], /) -> Step[P, R]: ...
@overload
def step(function: Callable[P, R], /) -> Step[P, R]: ...
@overload
def step(
    *,
    name: str | None = None,
    retries: int = 3,
    backoff: Backoff = FIRST_BACKOFF,
    timeout: Duration | None = None,
    effect: Effect | None = None,
    check: Callable[..., Any] | None = None,
    concurrency: MaxConcurrent | None = None,
    rate: Rate | None = None,
) -> _StepDecorator: ...
def step(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    retries: int = 3,
    backoff: Backoff = FIRST_BACKOFF,
    timeout: Duration | None = None,
    effect: Effect | None = None,
    check: Callable[..., Any] | None = None,
    concurrency: MaxConcurrent | None = None,
    rate: Rate | None = None,
) -> object:
    """Make a sync or async function a step. Either way, a call to it is awaited.

    In a workflow, the result is saved in the run's journal, and a finished step never runs again.
    Outside workflow code, the step is an ordinary function call.

    Args:
        name: The name in the journal. If you rename the function, give the old name here.
        retries: How many more attempts may follow a failed first attempt.
        backoff: The pause before the first retry, which then doubles. Or a list of pauses, of which
            the last repeats. Every pause varies randomly by up to 20%.
        timeout: The time limit for each attempt, such as `"30s"`.
        effect: `"read"`, `"idempotent"` (may be repeated after a crash) or `"once"` (is never
            repeated after a crash). By default the step is idempotent, but it counts as `"once"`
            after it sends a write with no idempotency key through a connection.
        check: For a `"once"` step whose outcome is unknown. It gets the same arguments and
            idempotency key, and asks the outside world. It returns the step's result, or raises
            `NotDone` to have the step run.
        concurrency: `MaxConcurrent(n)`, from `outlast.flow`: how many calls may execute at once.
        rate: `Rate("5/s")`: how often an attempt may start.

    Example:
        ```python
        @step(retries=5, timeout="30s", effect="read")
        async def find_order(order_id: str) -> Order:
            return await shop.get_order(order_id)
        ```
    """
    make = functools.partial(
        Step,
        name=name,
        retries=retries,
        backoff=backoff,
        timeout=timeout,
        effect=effect,
        check=check,
        concurrency=concurrency,
        rate=rate,
    )
    return make(function) if function else make
