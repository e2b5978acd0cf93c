"""The system workflow behind `ambient.approval`.

Each request is a separate run, so it reuses the inbox, timeouts and history of ordinary runs.
"""

from datetime import datetime
from typing import Any

from outlast.core.codec import Encoded, Json
from outlast.core.errors import OutlastError, RetryableError
from outlast.core.ids import wait_id
from outlast.core.runs import APPROVAL, Editable
from outlast.core.schemas import fitted
from outlast.durable.approvals import ApprovalWait
from outlast.durable.commands import RunStep
from outlast.durable.instance import require_workflow
from outlast.durable.scope import require_step
from outlast.durable.workflows import workflow
from outlast.engine.store import waits
from outlast.services.approvals.approval import Approval
from outlast.services.scope import step_platform

NAME = APPROVAL
CALL_ID = "approval::1"
"""The call id of the workflow's only wait. It is fixed, so the wait can be stored in advance."""


def detached_wait(
    topic: str,
    title: str,
    payload: Json,
    expires_at: datetime | None,
    editable: Editable,
    payload_schema: Json,
) -> ApprovalWait:
    wait = ApprovalWait(
        topic=topic, title=title, payload=payload, due=expires_at, editable=editable
    )
    if payload_schema:
        wait.schema = payload_schema
        wait.check = lambda edit: Encoded(fitted("The payload", payload_schema, edit.json))
    return wait


@workflow
async def approval_run(
    topic: str,
    title: str,
    payload: Any = None,
    expires_at: datetime | None = None,
    on_decide: str | None = None,
    editable: Editable = False,
    payload_schema: Any = None,
) -> str:
    """Wait for a decision, and then start the `on_decide` workflow."""
    instance = require_workflow("An approval")
    closed = await instance.issue(
        detached_wait(topic, title, payload, expires_at, editable, payload_schema)
    )

    async def announce() -> Json:
        step, platform = require_step(), step_platform()
        wait = await platform.store.read(waits.get, wait_id(step.origin.run_id, CALL_ID))
        approval = Approval.of(wait, platform.clock.now())
        try:
            # Start a root run, so that the workflow's own concurrency policy applies.
            started = await step.runner.start(
                "workflow", on_decide or "", {"approval": approval}, id=None, as_root=True
            )
        except OutlastError as error:
            if error.code == "busy":
                raise RetryableError(error.message, retry_after="1m") from None
            raise
        return started.id

    if on_decide:
        await instance.issue(
            RunStep(name="on_decide", perform=announce, retries=10_000, retry_any_error=False)
        )
    if closed["status"] == "expired":
        return "expired"
    return "approved" if closed["answer"]["approved"] else "rejected"


approval_run.name = NAME
