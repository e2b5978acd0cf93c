"""`@tool`: a function that a model may call, described by its signature and docstring."""

import copy
import functools
import re
from collections.abc import Callable, Sequence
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
from outlast.core.callers import Partition
from outlast.core.codec import Encoded, Json
from outlast.core.durations import Duration, seconds_or_none
from outlast.core.errors import UsageError
from outlast.core.ids import checked_name
from outlast.core.journal import Effect
from outlast.core.limits import Limit
from outlast.core.messages import ToolSpec
from outlast.core.runs import Preview
from outlast.core.schemas import checked_schema, fitted
from outlast.core.secrets import masked
from outlast.core.signatures import Signature
from outlast.durable.steps import after_its_effect, check_decorated, check_options
from outlast.flow import FlowControl, MaxConcurrent, Rate

if TYPE_CHECKING:
    from outlast.services.environment import Environment
    from outlast.services.workspace_file import WorkspaceFile

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


class AnyTool:
    """The base class of everything that a model can call."""

    name: str
    way: ExecutionMode = "step"
    effect: Effect = "once"
    retries = 3
    timeout: float | None = None
    access: Literal["read", "edit", "command"] | None = None
    """What the tool does to a host's project. If set, only runs that a host starts get the tool."""
    is_sensitive: Callable[[Hosting, Json], bool] | None = None
    """Whether these arguments need the host's approval even if the permission mode does not."""
    connections: Sequence[str] = ()
    """If one of these is per user, a call waits until the caller has authorized it."""
    has_sandbox = False
    is_late = False
    """Whether the tool's schema and effect are known only after a call to `described`."""

    @property
    def spec(self) -> ToolSpec:
        """The name, description and argument schema that the model sees."""
        raise NotImplementedError

    @property
    def output_schema(self) -> Json:
        """The JSON Schema of the parsed result, which an outside client can be given."""
        return {}

    def require(self, environment: "Environment", toml: "WorkspaceFile") -> None:
        """Raise `OutlastError` if the tool can never work here. Called when the agent loads."""

    @property
    def works_in_plan_mode(self) -> bool:
        return self.effect == "read" or self.way == "question"

    async def preview(self, arguments: Encoded) -> Preview | None:
        """Return what an approver sees beside the arguments. If it raises, no call is made."""
        return None

    @property
    def checker(self) -> "AnyTool | None":
        """A tool with the same arguments, which asks whether a call in doubt had its effect."""
        return None

    def limits(self, arguments: Encoded, partition: Partition | None) -> list[Limit]:
        """What a call must pass before it starts."""
        return []

    def values_of(self, arguments: Encoded) -> dict[str, Any]:
        """Return a copy of the arguments by name, with the types that the tool gets."""
        return dict(copy.deepcopy(arguments.json))

    def accept(self, result: Json) -> Json:
        """Validate a result that an operator gives for a call whose outcome is unknown."""
        return result

    async def described(self) -> "AnyTool":
        """Return the tool with its schema and effect known. This may do I/O."""
        return self

    def check(self, arguments: Json) -> Encoded:
        """Validate the arguments, and return them as they will be recorded.

        Raises `OutlastError`.
        """
        what = f"The input of the tool '{self.name}'"
        return Encoded(fitted(what, self.spec.parameters, arguments))

    def revise(self, arguments: Encoded, edited: Json) -> Encoded:
        """Validate the arguments as `check` does, after a person has edited them."""
        return self.check(edited)

    async def perform(self, arguments: Encoded) -> Json:
        """Run the tool. A tool that starts a child run returns its `ChildStarted`.

        This runs inside a step, unless `way` is `body`. Then it runs as workflow code.
        """
        raise NotImplementedError


def mcp_tool_name(prefix: str, name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", prefix + name)[:64]


class Toolset:
    """Tools that are known only once a connection has been read."""

    async def tools(self) -> list[AnyTool]:
        raise NotImplementedError


class Tool(AnyTool, Generic[P, R]):
    """A function that a model can call, as `@tool` returns it. You can still call it directly."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None,
        effect: Effect,
        retries: int,
        timeout: Duration | None,
        output_schema: Json = None,
        check: Callable[..., Any] | None = None,
        concurrency: MaxConcurrent | None = None,
        rate: Rate | None = None,
        connections: Sequence[str] = (),
    ) -> None:
        self.connections = [connections] if isinstance(connections, str) else [*connections]
        check_decorated(function)
        functools.update_wrapper(self, function := seen_through(function), updated=())
        self.name = checked_name("a tool", name or name_of(function))
        self.description = description_of(function)
        self._is_method = is_method(function)
        self.signature = Signature(as_called(function), f"tool '{self.name}'")
        self.signature.require_named_parameters()
        check_options(self.signature.label, effect, retries, check)
        self._check = check
        self.flow = FlowControl("tool", self.name, concurrency, rate).check(self.signature.names)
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
        """Bind the tool to an instance, when `@tool` decorates a method."""
        return bound_to(self, instance, owner)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the plain function, as a unit test or another tool would."""
        result: R = self._function(*args, **kwargs)
        return result

    def require(self, environment: "Environment", toml: "WorkspaceFile") -> None:
        if self._is_method:
            raise UsageError(f"The tool '{self.name}' is a method. Give it from an instance.")

    @property
    def checker(self) -> "AnyTool | None":
        if self._check is None:
            return None
        checker = copy.copy(self)
        checker._function = self._check
        return checker

    def limits(self, arguments: Encoded, partition: Partition | None) -> list[Limit]:
        return self.flow.limits(lambda: self.signature.restore(arguments), partition)

    def values_of(self, arguments: Encoded) -> dict[str, Any]:
        return dict(self.signature.restore(copy.deepcopy(arguments)))

    def accept(self, result: Json) -> Json:
        output = self.signature.output
        return output.show(output.decode(result))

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
        result = await signature.call(signature.restore(copy.deepcopy(arguments)), self._function)
        with after_its_effect(signature, result):
            # Mask twice, because bytes must be masked before they are encoded as base64.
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
    check: Callable[..., Any] | None = None,
    concurrency: MaxConcurrent | None = None,
    rate: Rate | None = None,
    connections: Sequence[str] = (),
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
    check: Callable[..., Any] | None = None,
    concurrency: MaxConcurrent | None = None,
    rate: Rate | None = None,
    connections: Sequence[str] = (),
) -> object:
    """Turn a sync or async function into a tool. Each call by a model is a step.

    The model sees the function's name, its docstring, and a schema made from its type hints.

    Args:
        name: The name that the model sees. The default is the function's name.
        effect: `once` (never repeated after a crash), `idempotent` (safe to repeat) or `read`
            (changes nothing).
        retries: How many more attempts may follow a `RetryableError`. Any other exception goes
            straight to the model.
        timeout: The time that each attempt may take.
        output_schema: The JSON Schema of the parsed result. Give it if a validator or serializer
            changes the result in a way that the return hint does not show.
        check: For a `"once"` call whose outcome is unknown. It gets the same arguments and
            idempotency key, and returns the tool's result or raises `NotDone` to have it run.
        concurrency: `MaxConcurrent(n)`, from `outlast.flow`: how many calls may execute at once.
        rate: `Rate("5/s")`: how often an attempt may start.
        connections: The ids of the connections that it uses. If one is per user, a call waits
            until the person has authorized it.

    Example:
        ```python
        @tool(effect="read", timeout="10s")
        async def order_status(order_id: str) -> str:
            '''Look up the status of an order.'''
            return "shipped"
        ```
    """
    make = functools.partial(
        Tool,
        name=name,
        effect=effect,
        retries=retries,
        timeout=timeout,
        output_schema=output_schema,
        check=check,
        concurrency=concurrency,
        rate=rate,
        connections=connections,
    )
    return make(function) if function else make
