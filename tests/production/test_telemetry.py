"""What a collector receives."""

import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from outlast import Agent, Runtime, tool
from outlast.agents import Subagent
from tests.kit import deploy, pending
from tests.kit.provider import USAGE, Plain, calls, says


@pytest.fixture
def collector():
    bodies = defaultdict(list)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies[self.path].append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}, bodies
        server.shutdown()


def labels(item):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in item.attributes}


async def test_one_trace_follows_a_run_through_a_restart_and_holds_no_content(
    workspace, provider, collector
):
    @tool
    async def refund() -> str:
        return "private"

    env, bodies = collector
    helper = Subagent(name="helper", description="Helps.")
    agent = Agent(name="a", tools=[refund], interrupt_on={"refund": True}, subagents=[helper])
    provider.script(
        calls("helper", {"task": "private"}), says("private"), calls("refund"), says("Done")
    )
    async with Runtime(workspace, env=env | provider.env) as runtime:
        await deploy(runtime, agent)
        run = await runtime.runs.settle((await runtime.send("a", "private", session="s")).id)
    async with Runtime(workspace, env=env | provider.env) as runtime:
        await deploy(runtime, agent)
        await runtime.waits.approve((await pending(runtime, run))[0].id)
        await runtime.runs.result(run.id)

    assert b"private" not in b"".join(body for some in bodies.values() for body in some)
    traces = map(ExportTraceServiceRequest.FromString, bodies["/v1/traces"])
    spans = [
        span for t in traces for r in t.resource_spans for s in r.scope_spans for span in s.spans
    ]
    [root] = [span for span in spans if not span.parent_span_id]
    assert (root.name, labels(root)["gen_ai.conversation.id"]) == ("invoke_agent a", "s")
    assert {span.trace_id for span in spans} == {root.trace_id}
    assert sorted(span.name for span in spans if span.parent_span_id == root.span_id) == [
        *["chat test-model"] * 3,
        *("execute_tool helper", "execute_tool refund", "invoke_agent a", "step setup"),
    ]
    assert [labels(s)["gen_ai.usage.input_tokens"] for s in spans if s.name.startswith("chat")] == [
        10
    ] * 4

    first = ExportMetricsServiceRequest.FromString(bodies["/v1/metrics"][0])
    metrics = {m.name: m for m in first.resource_metrics[0].scope_metrics[0].metrics}
    assert {"outlast.runs.unfinished", "outlast.step.duration", "outlast.cost"} < metrics.keys()
    waits = {
        labels(p)["outlast.wait.kind"]: p.as_int
        for p in metrics["outlast.waits.open"].gauge.data_points
    }
    tokens = {
        labels(p)["gen_ai.token.type"]: p.sum
        for p in metrics["gen_ai.client.token.usage"].histogram.data_points
    }
    assert (waits["approval"], tokens) == (1, {"input": 30, "output": 9})


async def test_a_span_has_the_provider_the_reason_the_error_and_the_authors_own(
    workspace, provider, collector
):
    own = TracerProvider()
    own.add_span_processor(SimpleSpanProcessor(made := InMemorySpanExporter()))

    @tool
    def look() -> None:
        with own.get_tracer("shop").start_as_current_span("query"):
            raise KeyError("A1")

    env, bodies = collector
    details = {"prompt_tokens_details": {"cached_tokens": 4}}
    details["completion_tokens_details"] = {"reasoning_tokens": 2}
    usage = {"choices": [], "usage": USAGE["usage"] | details}
    provider.script([*calls("look")[:-1], usage], Plain(401, {"error": {"message": "No."}}))
    async with Runtime(workspace, env=env | provider.env) as runtime:
        await deploy(runtime, Agent(name="a", tools=[look]))
        code = (await runtime.runs.settle((await runtime.send("a", "Go")).id)).error.code

    traces = map(ExportTraceServiceRequest.FromString, bodies["/v1/traces"])
    scopes = (scope for t in traces for r in t.resource_spans for scope in r.scope_spans)
    spans = {span.name: span for scope in scopes for span in scope.spans}
    chat = labels(spans["chat test-model"])
    assert chat["gen_ai.provider.name"] == "127.0.0.1"
    assert chat["gen_ai.response.finish_reasons"].values[0].string_value == "tool_calls"
    parts = ("cache_read.input", "reasoning.output")
    assert [chat[f"gen_ai.usage.{part}_tokens"] for part in parts] == [4, 2]
    failed = ("execute_tool look", "chat", "invoke_agent a")
    assert [labels(spans[name])["error.type"] for name in failed] == ["KeyError", code, code]
    [query], step = made.get_finished_spans(), spans["execute_tool look"]
    assert query.parent.span_id.to_bytes(8) == step.span_id
    assert query.context.trace_id.to_bytes(16) == step.trace_id
