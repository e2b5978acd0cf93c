"""`continue_as_new`: going on under the same run id, with an empty journal."""

from typing import NoReturn

from outlast.core.codec import Encoded
from outlast.core.errors import UsageError
from outlast.durable.instance import require_workflow
from outlast.durable.workflows import Workflow


class ContinueAsNew(BaseException):
    """It is no `Exception`, so that a workflow's own `except Exception` lets it pass."""

    def __init__(self, input: Encoded) -> None:
        self.input = input


def continue_as_new(**arguments: object) -> NoReturn:
    """End the workflow function, and start it again with these arguments and an empty journal.

    The run keeps its id, its hook tokens, its children and its place in a queue. Use it in a
    workflow that loops for a long time, before the run reaches its limit of steps. `finally`
    blocks still run.

    Example:
        ```python
        @workflow
        async def subscription(customer: str, month: int = 1) -> None:
            await charge(customer)
            await sleep("30d")
            continue_as_new(customer=customer, month=month + 1)
        ```
    """
    program = require_workflow("continue_as_new").program
    if not isinstance(program, Workflow):
        raise UsageError("Only a run of a @workflow function can call continue_as_new.")
    raise ContinueAsNew(program.validate(arguments))


def requested_by(error: BaseException) -> ContinueAsNew | None:
    """The request that ended a workflow function. A `TaskGroup` may have wrapped it."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error if isinstance(error, ContinueAsNew) else None
