"""Exports a run's events as OpenTelemetry spans and metrics, without any input or output."""

import asyncio
import os
from collections.abc import Callable

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from outlast.core.events import Event
from outlast.core.ids import new_id
from outlast.core.journal import Origin
from outlast.db.database import Database
from outlast.engine.store import runs
from outlast.telemetry.metrics import Metrics
from outlast.telemetry.spans import ChosenIds, RunSpans


class Telemetry:
    """Exports over OTLP with its own providers, so the application's global ones are untouched."""

    def __init__(self, endpoint: str, database: Database) -> None:
        service = os.environ.get("OTEL_SERVICE_NAME", "outlast")
        resource = Resource.create(
            {"service.name": service, "service.instance.id": new_id("process")}
        )
        self._database, self._ids = database, ChosenIds()
        self._traces = TracerProvider(
            resource=resource, id_generator=self._ids, shutdown_on_exit=False
        )
        self._traces.add_span_processor(
            BatchSpanProcessor(OTLPSpanExporter(f"{endpoint}/v1/traces"))
        )
        reader = PeriodicExportingMetricReader(OTLPMetricExporter(f"{endpoint}/v1/metrics"))
        self._meters = MeterProvider([reader], resource, shutdown_on_exit=False)
        self._metrics = Metrics(self._meters.get_meter("outlast"), database)

    async def watch(self, origin: Origin) -> Callable[[Event], None]:
        lineage = await self._database.read(runs.lineage, origin.run_id)
        tracer = self._traces.get_tracer("outlast")
        return RunSpans(tracer, self._ids, self._metrics, origin, lineage).on_event

    async def close(self) -> None:
        await asyncio.gather(*(asyncio.to_thread(p.shutdown) for p in (self._traces, self._meters)))
