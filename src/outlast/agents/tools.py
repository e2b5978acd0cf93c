"""`@tool`: a function that a model may call, described by its signature and docstring."""

import copy
import functools
from collections.abc import Callable
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    overload,
)

from outlast.agents.records import ExecutionMode, Hosting
from outlast.core.callables import (
    as_called,
    bound_to,
    description_of,
    is_method,
    name_of,
    seen_through,
)
from outlast.core.codec import Encoded, Json
from outlast.core.durations import Duration, seconds_or_none
from outlast.core.errors import UsageError
from outlast.core.ids import checked_name
from outlast.core.journal import Effect
from outlast.core.messages import ToolSpec
from outlast.core.schemas import checked_schema, fitted
from outlast.core.secrets import masked
from outlast.core.signatures import Signature
from outlast.durable.steps import after_its_effect, check_decorated, check_options

if TYPE_CHECKING:
    from outlast.services.environment import Environment
    from outlast.services.workspace_file import WorkspaceFile

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


class AnyTool:
    """Whatever a model may call, wherever it comes from."""

    name: str
    way: ExecutionMode = "step"
    effect: Effect = "once"
    retries = 3
    timeout: float | None = None
    access: Literal["read", "edit", "command"] | None = None
    """What it does to a host's project. Only a run that a host has started has such a tool."""
    is_sensitive: Callable[[Hosting, Json], bool] | None = None
    """Whether a call with these arguments asks a host first, although its mode would not."""
    is_late = False
    """Whether its schema and its effect are known only once it is `described`."""

    @property
    def spec(self) -> ToolSpec:
        raise NotImplementedError

    @property
    def output_schema(self) -> Json:
        """Of its result as it is parsed, for a client that is told so."""
        return {}

    def require(self, environment: "Environment", toml: "WorkspaceFile") -> None:
        """Raise OutlastError if it could never work here. A runtime asks as it loads the agent."""

    async def described(self) -> "AnyTool":
        return self

    def check(self, arguments: Json) -> Encoded:
        """The arguments as they will be recorded. Raises OutlastError if they do not fit."""
        what = f"The input of the tool '{self.name}'"
        return Encoded(fitted(what, self.spec.parameters, arguments))

    def revise(self, arguments: Encoded, edited: Json) -> Encoded:
        """The same after a person's edit."""
        return self.check(edited)

    async def perform(self, arguments: Encoded) -> Json:
        """Do it, inside a step unless its way is `body`. A `child` gives its `ChildStarted`."""
        raise NotImplementedError


class Tool(AnyTool, Generic[P, R]):
    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None,
        effect: Effect,
        retries: int,
        timeout: Duration | None,
        output_schema: Json = None,
    ) -> None:
        check_decorated(function)
        functools.update_wrapper(self, function := seen_through(function), updated=())
        self.name = checked_name("a tool", name or name_of(function))
        self.description = description_of(function)
        self._is_method = is_method(function)
        self.signature = Signature(as_called(function), f"tool '{self.name}'")
        self.signature.require_named_parameters()
        check_options(self.signature.label, effect, retries)
        self.effect = effect
        self.retries = retries
        self.timeout = seconds_or_none(timeout)
        self._function = function
        self._stated = output_schema and checked_schema("output_schema", output_schema)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Concatenate[Any, Q], R]", instance: object, owner: type
    ) -> "Tool[Q, R]": ...
    def __get__(self, instance: object, owner: type) -> object:
        """On a method, the tool of one instance."""
        return bound_to(self, instance, owner)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the plain function, as a unit test or another tool would."""
        result: R = self._function(*args, **kwargs)
        return result

    def require(self, environment: "Environment", toml: "WorkspaceFile") -> None:
        if self._is_method:
            raise UsageError(f"The tool '{self.name}' is a method. Give it from an instance.")

    @functools.cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(
            name=self.name, description=self.description, parameters=self.signature.schema()
        )

    @property
    def output_schema(self) -> Json:
        return self._stated or self.signature.output.schema("serialization")

    def check(self, arguments: Json) -> Encoded:
        return self.signature.store(self.signature.validate(arguments), shows_all=True)

    def revise(self, arguments: Encoded, edited: Json) -> Encoded:
        return self.signature.revise(arguments, edited)

    async def perform(self, arguments: Encoded) -> Json:
        signature, output = self.signature, self.signature.output
        values = signature.restore(copy.deepcopy(arguments))
        result = await signature.call(values, self._function)
        with after_its_effect(signature, result):
            # Twice, because bytes must be masked before they are base64.
            parsed = masked(output.show(output.conform(masked(result))))
        return (
            fitted(f"The result of '{self.name}'", self._stated, parsed) if self._stated else parsed
        )


class _ToolDecorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Tool[P, R]: ...


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    effect: Effect = "once",
    retries: int = 3,
    timeout: Duration | None = None,
    output_schema: dict[str, Any] | None = None,
) -> _ToolDecorator: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    effect: Effect = "once",
    retries: int = 3,
    timeout: Duration | None = None,
    output_schema: dict[str, Any] | None = None,
) -> object:
    """Make a sync or async function a tool. Each call by a model is a step.

    Args:
        name: What the model calls it, if that is not the function's name.
        effect: `once` (never repeated after a crash), `idempotent` or `read`.
        retries: How many more attempts may follow a `RetryableError`. Any other exception goes
            straight to the model.
        timeout: The time that each attempt may take.
        output_schema: Its parsed result's, where a transform hides that from the return hint.
    """
    make = functools.partial(
        Tool,
        name=name,
        effect=effect,
        retries=retries,
        timeout=timeout,
        output_schema=output_schema,
    )
    return make(function) if function else make
