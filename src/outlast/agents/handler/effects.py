"""A handler's side effects, each as one step: calls to connections, and analytics events."""

import base64
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

from outlast.agents.adapters.connectors import call_in_step
from outlast.ambient_client.client import ambient
from outlast.core.codec import Codec, Json
from outlast.core.fingerprints import fingerprint
from outlast.core.journal import Effect
from outlast.core.secrets import refuse_revealed
from outlast.durable.awaiting import must_be_awaited
from outlast.durable.commands import RunStep
from outlast.durable.instance import require_workflow
from outlast.durable.steps import check_options
from outlast.services.analytics.service import fields_of

T = TypeVar("T")

_ARGUMENTS = Codec[dict[str, Json]](dict[str, Json], "The arguments")


async def as_step(
    name: str,
    input: Json,
    perform: Callable[[], Awaitable[T]],
    hint: type[T] | None,
    effect: Effect = "idempotent",
    retries: int = 8,
    *,
    is_safe_in_trial: bool = False,
) -> T:
    """Run `perform` as a step, identified by its name and input.

    Only transient errors are retried.
    """
    codec = Codec[T](hint, f"The result of {name}")

    async def encoded() -> Json:
        refuse_revealed(input, f"The input of {name}")
        return codec.encode(await perform())

    work = RunStep(
        name=name,
        fingerprint=fingerprint(input),
        input=input,
        perform=encoded,
        decode=codec.decode,
        effect=effect,
        retries=retries,
        retry_any_error=False,
        is_safe_in_trial=is_safe_in_trial,
    )
    result: T = await require_workflow(f"ctx's {name}").issue(work)
    return result


async def invoke(binding: str, operation: str, given: Mapping[str, object], effect: Effect) -> Any:
    check_options("call", effect, 0)
    arguments = _ARGUMENTS.encode(given)

    async def call() -> Json:
        result = (await call_in_step(binding, operation, arguments, effect)).body
        return base64.b64encode(result).decode() if isinstance(result, bytes) else result

    return await as_step(f"{binding}.{operation}"[:200], arguments, call, Json, effect, 3)


class AnalyticsSteps:
    """`ctx.analytics`: records analytics events, each as one step."""

    @must_be_awaited
    async def emit(self, event: BaseModel) -> None:
        """Record an event under the name of its class."""
        fields, frozen = fields_of(event), event.model_copy(deep=True)

        async def emit() -> None:
            (await ambient.analytics.emit(frozen)).unwrap()

        await as_step(f"emit {type(event).__name__}", fields, emit, None)
