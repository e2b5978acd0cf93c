"""The workflow code of an agent step: the default loop, with tools that share the stage's state."""

import asyncio
import functools
from collections.abc import Sequence
from dataclasses import dataclass

from outlast.agents.agent import Agent
from outlast.agents.context import Context
from outlast.agents.conversation import Conversation
from outlast.agents.loop import VERSION, default_loop
from outlast.agents.middleware.interface import Middleware
from outlast.agents.middleware.tools import ToolChain
from outlast.agents.records import AgentInput, ExecutionMode, Hosting, RunAreas, Setup
from outlast.agents.run_context import AgentDependencies, AgentRunContext
from outlast.agents.tool_step import perform_tool, tool_step
from outlast.agents.tools import AnyTool
from outlast.agents.transcript import as_json
from outlast.blueprints import access
from outlast.blueprints.topology import AgentStep
from outlast.blueprints.visits import Visit
from outlast.core import key_prefixes
from outlast.core.codec import Encoded, Json
from outlast.core.errors import FatalError
from outlast.core.ids import derived_id
from outlast.core.messages import Message, ToolSpec
from outlast.core.threads import invoke
from outlast.durable.instance import WorkflowInstance


@dataclass(eq=False)
class StageTool(AnyTool):
    """Runs an author's tool as a step that also records the new state. Calls run one at a time."""

    tool: AnyTool
    instance: WorkflowInstance
    visit: Visit
    lock: asyncio.Lock
    middleware: Sequence[Middleware]
    home: RunAreas
    way: ExecutionMode = "body"

    def __post_init__(self) -> None:
        self.name, self.connections = self.tool.name, self.tool.connections

    @property
    def spec(self) -> ToolSpec:
        return self.tool.spec

    def check(self, arguments: Json) -> Encoded:
        return self.tool.check(arguments)

    def revise(self, arguments: Encoded, edited: Json) -> Encoded:
        return self.tool.revise(arguments, edited)

    async def perform(self, arguments: Encoded) -> Json:
        async with self.lock:
            tool, state = self.tool, self.visit.state
            call = functools.partial(self._call, tool, arguments, state)
            command = tool_step(self.name, arguments, call, tool)
            command.limits = functools.partial(
                tool.limits, arguments, self.instance.origin.partition
            )
            command.accept = lambda given: Encoded({"result": tool.accept(given)})
            if checker := tool.checker:
                command.check_outcome = functools.partial(self._call, checker, arguments, state)
            done = await self.instance.issue(command)
            self.visit.keep(done.get("state", self.visit.state))
        return done["result"]

    async def _call(self, tool: AnyTool, arguments: Encoded, state: Json) -> Json:
        access.current.set(given := self.visit.access(state))
        is_cancelled = False
        chain = ToolChain(self.middleware)
        try:
            await self._require_harmless(arguments)
            result = await perform_tool(tool, arguments, self.home, chain)
        except asyncio.CancelledError:
            is_cancelled = True
            raise
        finally:
            given.signal._end(is_cancelled=is_cancelled)
        changed = {} if given.state._stored == state else {"state": given.state._stored}
        return {"result": result, **changed}

    async def _require_harmless(self, arguments: Encoded) -> None:
        hosting, is_sensitive = self.home.hosting, self.tool.is_sensitive
        if hosting and is_sensitive and await invoke(is_sensitive, hosting, arguments.json):
            raise FatalError("That would need a person's approval, so a blueprint cannot do it.")


def _home(instance: WorkflowInstance, step: AgentStep, dependencies: AgentDependencies) -> RunAreas:
    origin, area = instance.origin, key_prefixes.of_run(instance.origin.run_id)
    folder = dependencies.projects.get(origin.name)
    if folder is None or not any(tool.access for tool in step.tools):
        return RunAreas(files=area, state=area)
    saved = derived_id("ckpt", origin.run_id)
    hosting = Hosting(folder=folder, session=origin.run_id, checkpoint=saved, is_attended=False)
    return RunAreas(files=area, state=area, hosting=hosting, has_project=True)


def tools_for(
    instance: WorkflowInstance, step: AgentStep, visit: Visit, dependencies: AgentDependencies
) -> list[StageTool]:
    shared = asyncio.Lock(), dependencies.middleware, _home(instance, step, dependencies)
    return [StageTool(tool, instance, visit, *shared) for tool in step.all_tools]


async def run_agent_step(
    instance: WorkflowInstance,
    step: AgentStep,
    visit: Visit,
    dependencies: AgentDependencies,
    conversation: Conversation,
) -> Json:
    """Run the step and return its validated output. Each visit starts a new conversation."""
    tools = tools_for(instance, step, visit, dependencies)
    agent = Agent(
        name=step.name,
        model=step.model,
        tools=tools,
        output=step.output,
        files=False,
        planning=False,
    )
    task = Message(
        role="user", content=f"{visit.intent}\n\n<state>\n{as_json(visit.state)}\n</state>"
    )
    given = AgentInput(messages=[task], system=step.instructions)
    setup = Setup(
        loop_version=VERSION,
        after=None,
        home=_home(instance, step, dependencies),
        prompt_key="",
        prompt_version=None,
        spill_over=None,
    )
    conversation.tip = None
    return await default_loop(
        conversation.add(task),
        Context(instance, AgentRunContext(agent, dependencies, given, setup), conversation),
    )
