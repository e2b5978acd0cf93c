"""Adapters for LangChain tools and LangGraph graphs. Importing this module loads neither."""

import functools
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from outlast.agents.tools import AnyTool
from outlast.core.codec import Codec, Encoded, Json
from outlast.core.durations import Duration, seconds_or_none
from outlast.core.errors import FatalError, UsageError
from outlast.core.ids import checked_name
from outlast.core.journal import Effect
from outlast.core.messages import ToolSpec
from outlast.core.secrets import masked
from outlast.durable.scope import require_step
from outlast.durable.steps import check_options

_RESULT = Codec[Json](Json, "The tool's result")


def is_langchain_tool(thing: object) -> bool:
    lineage = ((cls.__module__.partition(".")[0], cls.__name__) for cls in type(thing).__mro__)
    return ("langchain_core", "BaseTool") in lineage


class LangChainTool(AnyTool):
    def __init__(self, tool: Any) -> None:
        self.name = checked_name("a tool", tool.name)
        self._tool = tool

    @functools.cached_property
    def spec(self) -> ToolSpec:
        from langchain_core.utils.function_calling import convert_to_openai_tool

        return ToolSpec.model_validate(convert_to_openai_tool(self._tool)["function"])

    async def perform(self, arguments: Encoded) -> Json:
        id = require_step().step.idempotency_key
        call = {"type": "tool_call", "id": id, "name": self.name, "args": arguments.json}
        result = await self._tool.ainvoke(call)
        if getattr(result, "status", None) == "error":
            raise FatalError(result.text)
        return _stored(getattr(result, "content", result))


class _GraphTask(BaseModel, defer_build=True):
    task: str


class _Graph(AnyTool):
    def __init__(self, graph: Any, spec: ToolSpec, input: type[BaseModel]) -> None:
        self.name = spec.name
        self._graph, self._spec, self._input = graph, spec, input
        self._codec = Codec[BaseModel](input, f"The input of the tool '{self.name}'")

    @property
    def spec(self) -> ToolSpec:
        return self._spec

    def check(self, arguments: Json) -> Encoded:
        return self._codec.store(self._codec.decode(arguments))

    async def perform(self, arguments: Encoded) -> Json:
        state = dict(self._codec.restore(arguments))
        if is_chat := self._input is _GraphTask:
            state = {"messages": [{"role": "user", "content": state["task"]}]}
        thread = {"thread_id": require_step().step.idempotency_key}
        final = await self._graph.ainvoke(state, {"configurable": thread})
        if "__interrupt__" in final:
            raise FatalError("The graph stopped at an interrupt, which one step cannot wait for.")
        return _stored(str(final["messages"][-1].text) if is_chat else final)


def graph_tool(
    graph: Any,
    *,
    name: str,
    description: str,
    input: type[BaseModel] | None = None,
    effect: Effect = "once",
    timeout: Duration | None = None,
) -> AnyTool:
    """Turn a compiled LangGraph or deepagents graph into a tool. Each call is one step.

    Args:
        graph: The result of the graph's `compile()`.
        name: The name by which the model calls the tool.
        description: When to use the tool. The model reads this.
        input: A Pydantic model of the tool's arguments. They become the graph's first state, and
            its last state is the result. Without `input`, the graph gets a task as a message, and
            its last message is the result.
        effect: `once` (never repeated after a crash), `idempotent` or `read`.
        timeout: The time that each attempt may take.
    """
    if not hasattr(graph, "ainvoke"):
        raise UsageError("graph_tool takes a compiled graph. Call .compile() on it first.")
    check_options(f"tool {name!r}", effect, 0)
    schema = (input or _GraphTask).model_json_schema()
    spec = ToolSpec(name=checked_name("a tool", name), description=description, parameters=schema)
    made = _Graph(graph, spec, input or _GraphTask)
    made.effect, made.timeout = effect, seconds_or_none(timeout)
    return made


def _stored(result: object) -> Json:
    return _RESULT.encode(masked(to_jsonable_python(result, fallback=str)))
