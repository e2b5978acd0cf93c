"""The system workflow that erases a person or a tenant, so that a crash only delays it.

The run outlives the erasure, so it must not say who is erased. A marker says that until the end.
"""

from collections.abc import Awaitable, Callable
from datetime import datetime

from outlast.core.callers import Partition
from outlast.core.codec import Json
from outlast.core.errors import FatalError
from outlast.core.ids import new_id
from outlast.core.runs import ERASURE, Run
from outlast.db import audit, markers
from outlast.db.transaction import Tx
from outlast.durable.commands import RunStep
from outlast.durable.instance import require_workflow
from outlast.durable.scope import require_step
from outlast.durable.workflows import workflow
from outlast.engine.store import admission
from outlast.engine.store.admission import NewRun
from outlast.services.scope import step_platform
from outlast.users import holdings
from outlast.users.eraser import Eraser
from outlast.users.holdings import Holdings


def admit(tx: Tx, partition: Partition, now: datetime) -> Run:
    id = new_id("run")
    markers.put(tx, _marker(id), vars(partition))
    audit.record(tx, "tenant.erased" if partition.user is None else "user.erased", audit.ERASED, id)
    return admission.admit(
        tx, NewRun(id=id, kind="workflow", name=ERASURE, input={}, request=id), now
    )


@workflow
async def erasure_run() -> Holdings:
    """Cancel the runs of a person or a tenant, and delete their data."""
    counted = await _step("count", _count)
    await _step("stop their runs", _stop_runs)
    await _step("erase", _erase)
    await _step("forget who it was", _forget)
    return Holdings(**counted)


erasure_run.name = ERASURE


async def _step(name: str, perform: Callable[[], Awaitable[Json]]) -> Json:
    return await require_workflow("An erasure").issue(
        RunStep(name=name, perform=perform, retries=20)
    )


async def _count() -> Json:
    return (await step_platform().store.read(holdings.count, await _whom())).model_dump()


async def _stop_runs() -> None:
    partition = await _whom()
    with require_step().runner.idling():  # Those runs need this slot to end.
        await step_platform().resource(Eraser).stop_runs(partition)


async def _erase() -> None:
    await step_platform().resource(Eraser).erase(await _whom())


async def _forget() -> None:
    await step_platform().store.write(markers.remove, _marker(require_step().origin.run_id))


async def _whom() -> Partition:
    found = await step_platform().store.read(markers.get, _marker(require_step().origin.run_id))
    if found is None:
        raise FatalError("This run has nobody to erase. Use `outlast users erase`.")
    return Partition(**found)


def _marker(run_id: str) -> str:
    return f"erasure {run_id}"
