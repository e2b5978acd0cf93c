"""A run as spans, in the GenAI conventions.

A run may pass through many workers over many days. So the ids of its trace and of its own span are
derived from run ids, and whichever worker ends the run sends that span.
"""

from collections.abc import Sequence
from datetime import datetime

from opentelemetry import trace
from opentelemetry.context import Context, attach
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import SpanKind, StatusCode, Tracer

from outlast.core.events import Event, RunEnded, StepEnded, StepStarted, Usage
from outlast.core.ids import digest
from outlast.core.journal import Origin
from outlast.core.runs import Run
from outlast.durable.scope import current_step
from outlast.telemetry.metrics import Metrics

_OPERATION = "gen_ai.operation.name"
_PROVIDERS = {
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "azure": "azure.ai.openai",
    "api.openai.com": "openai",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.x.ai": "x_ai",
    "openrouter.ai": "openrouter",
}
"""The conventions' names, where they are not ours."""
_FINISH_REASONS = {"complete": "stop", "filtered": "content_filter"}

Attributes = dict[str, str | int | float | list[str]]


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
            if (step := current_step()) and step.step.step_id == event.step_id:
                attach(self._under(self._id_of(event)))  # It lasts as long as the step's context.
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
        attributes: Attributes = {
            **labels,
            "outlast.step.attempt": started.attempt,
        }
        if usage:
            provider = _PROVIDERS.get(usage.provider or "", usage.provider or "custom")
            model = {
                _OPERATION: "chat",
                "gen_ai.provider.name": provider,
                "gen_ai.request.model": usage.model,
            }
            self._metrics.model_call(model, usage.cost, took)
            name, kind = f"chat {usage.model}", SpanKind.CLIENT
            attributes |= {**model, **_used(usage)}
        elif started.kind == "turn":
            name, kind, attributes = "chat", SpanKind.CLIENT, attributes | {_OPERATION: "chat"}
        elif started.kind == "tool":
            name = f"execute_tool {started.name}"
            attributes |= {_OPERATION: "execute_tool", "gen_ai.tool.name": started.name}
        ids = self._id_of(started), _span_id(self._run.id)
        self._send(name, kind, attributes, ids, (started.at, ended.at), ended.error_type)

    def _id_of(self, started: StepStarted) -> int:
        return _span_id(self._run.id, started.step_id, started.seq)

    def _under(self, span_id: int) -> Context:
        sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
        parent = trace.SpanContext(self._trace_id, span_id, False, sampled)
        return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())

    def _whole(self, ended: RunEnded) -> None:
        kind, name = self._origin.kind, self._origin.name
        labels = {"outlast.run.name": name, "outlast.run.status": ended.status}
        self._metrics.ended.add(1, labels)
        attributes = labels | {_OPERATION: f"invoke_{kind}", f"gen_ai.{kind}.name": name}
        if self._origin.session_id:
            attributes["gen_ai.conversation.id"] = self._origin.session_id
        error, parent_id = ended.error, self._run.parent_id
        failure = (error.code == "run_failed" and error.type) or error.code if error else None
        ids = _span_id(self._run.id), _span_id(parent_id) if parent_id else None
        times = self._run.created_at, ended.at
        self._send(f"invoke_{kind} {name}", SpanKind.INTERNAL, {**attributes}, ids, times, failure)

    def _send(
        self,
        name: str,
        kind: SpanKind,
        attributes: Attributes,
        ids: tuple[int, int | None],
        times: tuple[datetime | None, datetime | None],
        failure: str | None,
    ) -> None:
        """`ids` are the span's own, and its parent's."""
        context = self._under(ids[1]) if ids[1] else Context()
        every = {**attributes, "outlast.run.id": self._run.id}
        self._ids.trace_id, self._ids.span_id = self._trace_id, ids[0]
        try:
            span = self._tracer.start_span(name, context, kind, every, start_time=_nanos(times[0]))
        finally:
            self._ids.trace_id = self._ids.span_id = 0
        if failure:
            span.set_attribute("error.type", failure)
            span.set_status(StatusCode.ERROR)
        span.end(_nanos(times[1]))


def _used(usage: Usage) -> Attributes:
    tokens = usage.cost.tokens
    parts = {
        "cache_read.input": tokens.cached,
        "cache_creation.input": tokens.cache_write,
        "reasoning.output": tokens.reasoning,
    }
    counts = {"input": tokens.input, "output": tokens.output} | {
        k: n for k, n in parts.items() if n
    }
    used: Attributes = {f"gen_ai.usage.{kind}_tokens": count for kind, count in counts.items()}
    if reason := usage.completion:
        used["gen_ai.response.finish_reasons"] = [_FINISH_REASONS.get(reason, reason)]
    return used


def _span_id(*names: object) -> int:
    return int(digest("span", *names)[:16], 16)


def _nanos(moment: datetime | None) -> int:
    return int(moment.timestamp() * 1e6) * 1_000 if moment else 0
