"""A run as spans, in the GenAI conventions.

A run may pass through many workers over many days. So the ids of its trace and of its own span are
derived from run ids, and whichever worker ends the run sends that span.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import SpanKind, StatusCode, Tracer

from outlast.core.events import Event, RunEnded, StepEnded, StepStarted, Usage
from outlast.core.ids import digest
from outlast.core.journal import Origin
from outlast.core.runs import Run
from outlast.telemetry.metrics import Metrics

_OPERATION = "gen_ai.operation.name"
_CHAT = {_OPERATION: "chat", "gen_ai.provider.name": "openai"}


class ChosenIds(RandomIdGenerator):
    """Generates random ids, unless `trace_id` and `span_id` have been set for the next span."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id or super().generate_trace_id()

    def generate_span_id(self) -> int:
        return self.span_id or super().generate_span_id()


class RunSpans:
    """Turns the events of one run into spans and metrics."""

    def __init__(
        self,
        tracer: Tracer,
        ids: ChosenIds,
        metrics: Metrics,
        origin: Origin,
        lineage: Sequence[Run],
    ) -> None:
        self._tracer, self._ids, self._metrics = tracer, ids, metrics
        self._origin, self._run = origin, lineage[0]
        self._trace_id = int(digest("trace", lineage[-1].id)[:32], 16)
        self._started: dict[str, StepStarted] = {}
        self._usage: dict[str | None, Usage] = {}
        """The model usage so far of each running step."""

    def on_event(self, event: Event) -> None:
        if isinstance(event, StepStarted):
            self._started[event.step_id] = event
        elif isinstance(event, Usage):
            earlier = self._usage.get(event.step_id)
            total = earlier.cost + event.cost if earlier else event.cost
            self._usage[event.step_id] = event.model_copy(update={"cost": total})
        elif isinstance(event, StepEnded) and (started := self._started.pop(event.step_id, None)):
            usage = self._usage.pop(event.step_id, None)
            is_summary = (self._origin.kind, started.name) == ("agent", "compact")
            self._step(started, event, usage if started.kind == "turn" or is_summary else None)
        elif isinstance(event, RunEnded):
            self._whole(event)

    def _step(self, started: StepStarted, ended: StepEnded, usage: Usage | None) -> None:
        took = (_nanos(ended.at) - _nanos(started.at)) / 1e9
        labels = {"outlast.step.name": started.name, "outlast.step.status": ended.status}
        self._metrics.step_time.record(took, labels | {"outlast.run.name": self._origin.name})
        name, kind = f"step {started.name}", SpanKind.INTERNAL
        attributes: dict[str, str | int | float] = {
            **labels,
            "outlast.step.attempt": started.attempt,
        }
        if usage:
            model = _CHAT | {"gen_ai.request.model": usage.model}
            self._metrics.model_call(model, usage.cost, took)
            name, kind = f"chat {usage.model}", SpanKind.CLIENT
            attributes |= model | {
                "gen_ai.usage.input_tokens": usage.cost.tokens.input,
                "gen_ai.usage.output_tokens": usage.cost.tokens.output,
            }
        elif started.kind == "turn":
            name, kind, attributes = "chat", SpanKind.CLIENT, attributes | _CHAT
        elif started.kind == "tool":
            name = f"execute_tool {started.name}"
            attributes |= {_OPERATION: "execute_tool", "gen_ai.tool.name": started.name}
        failure = "_OTHER" if ended.error is not None else None
        self._send(name, kind, attributes, self._run.id, (started.at, ended.at), failure)

    def _whole(self, ended: RunEnded) -> None:
        kind, name = self._origin.kind, self._origin.name
        labels = {"outlast.run.name": name, "outlast.run.status": ended.status}
        self._metrics.ended.add(1, labels)
        attributes = labels | {_OPERATION: f"invoke_{kind}", f"gen_ai.{kind}.name": name}
        if self._origin.session_id:
            attributes["gen_ai.conversation.id"] = self._origin.session_id
        failure, times = ended.error.code if ended.error else None, (self._run.created_at, ended.at)
        self._ids.trace_id, self._ids.span_id = self._trace_id, _span_id(self._run.id)
        try:
            self._send(
                f"invoke_{kind} {name}",
                SpanKind.INTERNAL,
                attributes,
                self._run.parent_id,
                times,
                failure,
            )
        finally:
            self._ids.trace_id = self._ids.span_id = 0

    def _send(
        self,
        name: str,
        kind: SpanKind,
        attributes: Mapping[str, str | int | float],
        under_run: str | None,
        times: tuple[datetime | None, datetime | None],
        failure: str | None,
    ) -> None:
        context = Context()
        if under_run:
            sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
            parent = trace.SpanContext(self._trace_id, _span_id(under_run), False, sampled)
            context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
        every = {**attributes, "outlast.run.id": self._run.id}
        span = self._tracer.start_span(name, context, kind, every, start_time=_nanos(times[0]))
        if failure:
            span.set_attribute("error.type", failure)
            span.set_status(StatusCode.ERROR)
        span.end(_nanos(times[1]))


def _span_id(run_id: str) -> int:
    return int(digest("span", run_id)[:16], 16)


def _nanos(moment: datetime | None) -> int:
    return int(moment.timestamp() * 1e6) * 1_000 if moment else 0
