"""The system workflow that delivers one notification to one target."""

import functools
from datetime import datetime

from outlast.core.errors import FatalError, OutlastError
from outlast.core.notifications import Notification
from outlast.core.runs import NOTIFICATION
from outlast.durable.commands import RunStep
from outlast.durable.deterministic import now, sleep
from outlast.durable.instance import require_workflow
from outlast.durable.scope import require_step
from outlast.durable.workflows import Workflow, workflow
from outlast.engine.store import waits
from outlast.notify.senders import Senders
from outlast.services.scope import step_platform

PAUSES = (5, 30, 120, 600, 1_800, *[3_600] * 30)
"""Seconds between attempts. With their jitter they add up to a day at least."""


@workflow
async def notification_run(
    event: Notification, target: str, is_workflow: bool, due: datetime | None = None
) -> str:
    """Deliver a notification. The output is `delivered` or `skipped`."""
    if due:
        await sleep(max((due - now()).total_seconds(), 0))
    perform = functools.partial(_start if is_workflow else _send, event, target)
    step = RunStep(name="deliver", perform=perform, retries=len(PAUSES), backoff=PAUSES)
    return "delivered" if await require_workflow("A notification").issue(step) else "skipped"


notification_run.name = NOTIFICATION


async def _send(event: Notification, target: str) -> bool:
    platform = step_platform()
    if event.type == "wait_reminder" and event.wait and not await _is_open(event.wait.id):
        return False
    if (entry := next((e for e in platform.toml.notify if e.target == target), None)) is None:
        raise FatalError(f"outlast.toml no longer has the [[notify]] {target!r}.")
    return await platform.resource(Senders).send(entry, event, require_step().origin.run_id)


async def _is_open(wait_id: str) -> bool:
    platform = step_platform()
    try:
        return (await platform.store.read(waits.get, wait_id)).is_open(platform.clock.now())
    except OutlastError as error:
        if error.code != "wait_not_found":
            raise
        return False


async def _start(event: Notification, name: str) -> bool:
    """It is a root run, so that its own concurrency applies and its failure is in the inbox."""
    engine = step_platform().engine
    assert engine
    handler = engine.find("workflow", name)
    names = handler.signature.names if isinstance(handler, Workflow) else None
    await engine.start(
        "workflow", name, dict.fromkeys((names or [])[:1], event), id=None, as_root=True
    )
    return True
