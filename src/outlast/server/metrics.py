"""`/metrics`: the whole deployment's figures, in Prometheus's text format."""

from collections.abc import Callable, Mapping

from fastapi import APIRouter, Response

from outlast.core.runs import FOR_PEOPLE, UNFINISHED
from outlast.engine.monitor import Monitor
from outlast.runtime.runtime import Runtime


def router(runtime: Runtime) -> APIRouter:
    routes = APIRouter()

    @routes.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """Every server gives the same figures, so scrape one and do not add them up."""
        return Response(await _exposition(runtime.monitor), media_type="text/plain; version=0.0.4")

    return routes


async def _exposition(monitor: Monitor) -> bytes:
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> None:
        family = Gauge(f"outlast_{name}", meaning, [label], registry=registry)
        for key, value in values.items():
            family.labels(key).set(value)

    loads, workers = await monitor.loads(), await monitor.workers()
    serving = {queue: [each for each in workers if each.serves(queue)] for queue in loads}
    of_queues: list[tuple[str, str, Callable[[str], float]]] = [
        ("depth", "Runs that wait only for a worker.", lambda q: loads[q].depth),
        ("oldest_seconds", "How long the first of them has waited.", lambda q: loads[q].oldest),
        ("executing", "Runs that a worker has.", lambda q: loads[q].executing),
        ("workers", "Workers that take its runs.", lambda q: len(serving[q])),
        ("slots", "Their concurrency.", lambda q: sum(each.concurrency for each in serving[q])),
    ]
    for name, meaning, value in of_queues:
        gauge(f"queue_{name}", meaning, "queue", {queue: value(queue) for queue in loads})
    runs, waits = await monitor.backlog(), await monitor.open_waits()
    gauge("runs_unfinished", "Unfinished runs.", "status", {s: runs[s] for s in UNFINISHED})
    gauge("waits_open", "Open waits.", "kind", {**dict.fromkeys(FOR_PEOPLE, 0), **waits})
    return generate_latest(registry)
