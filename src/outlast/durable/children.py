"""Starts other runs and waits for them, from workflow code, a step or a script."""

import copy
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from outlast.core.codec import Encoded, Json, dumps
from outlast.core.errors import OutlastError
from outlast.core.events import ChildStarted
from outlast.core.fingerprints import canonical, fingerprint
from outlast.core.runs import Priority, RunKind
from outlast.durable.awaiting import must_be_awaited
from outlast.durable.commands import OpenWait, RunStep
from outlast.durable.instance import current_workflow
from outlast.durable.scope import current_runner

R = TypeVar("R")


@dataclass(frozen=True)
class RunHandle(Generic[R]):
    """A reference to a run, as `Workflow.start` returns. Use it to await or cancel the run."""

    id: str
    _name: str
    _decode: Callable[[Encoded], R] = field(repr=False)

    @must_be_awaited
    async def result(self) -> R:
        """Wait for the run to finish, and return its output.

        Raises OutlastError with the code `run_failed` or `run_cancelled` if it does not complete.
        """
        if (instance := current_workflow()) is None:
            run = await current_runner().join(self.id)
            return self._decode(Encoded(run.result(), run.exact_output))
        pause = OpenWait(
            kind="child",
            name=f"join {self._name}",
            fingerprint=fingerprint(self.id),
            input={"run_id": self.id},
            title=f"Waiting for {self._name}",
            token=self.id,
            restore=self._decode,
        )
        output: R = await instance.issue(pause)
        return output

    @must_be_awaited
    async def cancel(self) -> None:
        """Cancel the run and its children, if it is unfinished."""

        async def cancel() -> None:
            try:
                await current_runner().cancel(self.id)
            except OutlastError as error:
                if error.code != "run_state_conflict":
                    raise

        await through_runner(f"cancel {self._name}", {"run_id": self.id}, cancel)


async def start_run(
    kind: RunKind,
    name: str,
    input: object,
    run_id: str | None = None,
    *,
    detached: bool = False,
    priority: Priority | None = None,
) -> str:
    frozen = copy.deepcopy(input)

    async def start() -> str:
        runner = current_runner()
        run = await runner.start(
            kind, name, frozen, id=run_id, detached=detached, priority=priority
        )
        return run.id

    asked = {"input": input} if run_id is None else {"input": input, "id": run_id}
    started: str = await through_runner(f"start {name}", asked, start)
    if instance := current_workflow():
        instance.emit(ChildStarted(run_id=started, kind=kind, name=name))
    return started


@dataclass(frozen=True)
class AgentReply:
    """The result of `call_agent`."""

    run_id: str
    text: str
    output: Any
    """For an agent with `output=`, the JSON of its answer. Otherwise the text."""


@must_be_awaited
async def call_agent(name: str, input: str | Sequence[Mapping[str, Any]]) -> AgentReply:
    """Run an agent on one message, outside any session, and wait for its reply.

    Args:
        name: The name of an agent in the workspace.
        input: A non-empty string, or a list of messages that each have `role` and `content`. The
            last message must be from the user.

    Example:
        ```python
        reply = await call_agent("support", "Where is order A1?")
        await send_email(reply.text)
        ```
    """
    run_id = await start_run("agent", name, input)
    output = await RunHandle[Json](run_id, name, lambda stored: stored.json).result()
    return AgentReply(run_id, output if isinstance(output, str) else dumps(output), output)


async def through_runner(
    name: str, arguments: Mapping[str, object], perform: Callable[[], Awaitable[Json]]
) -> Json:
    """Call `perform`, which uses the runner. In workflow code, the call is made as a step."""
    if (instance := current_workflow()) is None:
        return await perform()
    try:
        shown = canonical(arguments)
    except ValueError as error:
        raise OutlastError("value_invalid", f"Cannot {name} with this input: {error}.") from None
    return await instance.issue(
        RunStep(name=name, fingerprint=fingerprint(shown), input=shown, perform=perform, retries=8)
    )
