"""`outlast doctor` on Temporal: the connection, the namespace and fairness."""

from collections.abc import AsyncIterator

from outlast.checks.doctor_models import Finding
from outlast.core.errors import OutlastError
from outlast.core.extras import needing
from outlast.engine.temporal.settings import TemporalSettings

_UNFAIR = (
    "It is off, so one tenant's batch holds up the others. Set matching.enableFairness in the "
    "server's dynamic configuration, or turn fairness on for the namespace in Temporal Cloud."
)


async def temporal_findings(settings: TemporalSettings) -> AsyncIterator[Finding]:
    topic = "temporal"
    try:
        with needing("temporal", "OUTLAST_TEMPORAL_ADDRESS"):
            from outlast.engine.temporal import probe
        client, version = await probe.reach(settings)
        yield Finding(topic=topic, status="ok", detail=f"{settings.address}, version {version}")
        topic = "temporal namespace"
        await probe.require_namespace(client, settings)
        detail = f"{settings.namespace}, with the task queue {settings.task_queue}"
        yield Finding(topic=topic, status="ok", detail=detail)
        topic = "temporal fairness"
        if await probe.is_fair(client, settings):
            yield Finding(topic=topic, status="ok", detail="Tenants take turns.")
        else:
            yield Finding(topic=topic, status="problem", detail=_UNFAIR)
    except OutlastError as error:
        yield Finding(topic=topic, status="problem", detail=error.message)
