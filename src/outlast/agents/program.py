"""An agent as something that the engine can run: one run handles one message."""

import functools
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from outlast.agents import loop, steering
from outlast.agents.agent import Agent
from outlast.agents.built_in.results import SPILL_OVER
from outlast.agents.context import Context
from outlast.agents.conversation import Conversation
from outlast.agents.handler import subtasks
from outlast.agents.records import HEAD, AgentInput, Resources, RunAreas, Setup
from outlast.agents.run_context import AgentDependencies, AgentRunContext, role_for
from outlast.agents.tool_executor import run_deferred
from outlast.agents.transcript import as_text, squeezed
from outlast.connect import store as connections
from outlast.core import key_prefixes
from outlast.core.codec import Codec, Encoded, Json
from outlast.core.errors import OutlastError, explain
from outlast.core.journal import Origin
from outlast.core.key_prefixes import SANDBOX_HOME
from outlast.core.messages import Message
from outlast.core.runs import Concurrency, RunKind
from outlast.db.transaction import Tx
from outlast.durable.commands import RunStep
from outlast.durable.instance import require_workflow
from outlast.durable.policy import RunPolicy
from outlast.engine.engine import Engine
from outlast.engine.store import runs
from outlast.services import versions
from outlast.services.objects import store as objects
from outlast.services.versions import VersionKey
from outlast.sessions.files import SessionFiles
from outlast.sessions.session import SessionData

STAND_INS = ("manual", "scripted")

_INPUT = Codec[Json](Json, "The agent's input")
_IMAGE = re.compile(r"https?://|data:image/[\w.+-]+;base64,", re.IGNORECASE)


@dataclass(frozen=True)
class AgentProgram:
    """Adapts an `Agent` to the engine's interface for programs."""

    agent: Agent
    dependencies: AgentDependencies
    kind: RunKind = "agent"
    concurrency: Concurrency = "concurrent"

    @property
    def policy(self) -> RunPolicy:
        return self.agent.policy

    @property
    def name(self) -> str:
        return self.agent.name

    @property
    def stamp(self) -> Mapping[str, str | None]:
        return {"version": self.agent.version, "digest": self.dependencies.digests.get(self.name)}

    def validate(self, input: object) -> Encoded:
        given = input if isinstance(input, AgentInput) else _from_author(input)
        is_request = any(last.is_input and not last.is_empty for last in given.messages[-1:])
        if not (is_request or given.only_compact or given.deferred):
            problem = (
                "The last of the messages must be the user's and not empty, or a tool's result."
            )
            raise OutlastError("request_invalid", problem)
        if not all(_IMAGE.match(url) for message in given.messages for url in message.images):
            problem = "An image must be an http(s) URL, or a data: URL of an image in base64."
            raise OutlastError("request_invalid", problem)
        return Encoded(_INPUT.encode(given.model_dump(exclude_defaults=True)), given._exact)

    def prepare(self, input: Encoded) -> Callable[[], Awaitable[Json]]:
        given = AgentInput.model_validate(input.json)
        own = None if given.subagent else self.agent.on_message
        handler: subtasks.Function = (
            subtasks.found(given.task) if given.task else own or loop.default_loop
        )

        async def main() -> Json:
            instance = require_workflow("An agent")
            read = self.dependencies.database.read_small
            set_up = functools.partial(read, self._set_up, given, instance.origin)
            setup: Setup = await instance.issue(
                RunStep(
                    name="setup",
                    perform=set_up,
                    decode=Setup.model_validate,
                    effect="read",
                    is_local=True,
                    is_safe_in_trial=True,
                )
            )
            conversation = Conversation(instance, setup.after)
            run_context = AgentRunContext(
                self.agent, self.dependencies, given, setup, trial=instance.origin.trial
            )
            if setup.taken:
                return setup.taken.output
            if given.deferred:
                return await run_deferred(instance, run_context, given.deferred)
            if given.only_compact:
                return await conversation.compact(run_context)
            ctx = Context(instance, run_context, conversation)
            message = ctx._message = [conversation.add(each) for each in given.messages][-1]
            if handler is loop.default_loop:  # Its turns are already streamed and validated.
                return await handler(message, ctx)
            argument = (
                subtasks.argument_for(handler, message, input.exact) if given.task else message
            )
            try:
                output = self._output(given, handler, await handler(argument, ctx), conversation)
            except Exception:
                await subtasks.wait_for_all(ctx._subtasks)
                raise
            await subtasks.wait_for_all(ctx._subtasks)
            reply = "" if output.json is None else as_text(output.json)
            if squeezed(reply) not in ("", squeezed(conversation.last_shown)):
                conversation.add(Message(role="assistant", content=reply, completion="complete"))
            return output

        return main

    def _output(
        self,
        given: AgentInput,
        handler: subtasks.Function,
        result: object,
        conversation: Conversation,
    ) -> Encoded:
        if given.task:
            codec = subtasks.output_of(handler)
            return codec.store(codec.conform(result))
        if (
            conversation.last_verdict
            and result is not None
            and result is conversation.last_verdict.output
        ):
            return Encoded(result)  # The model's answer has been validated in its turn.
        codec = Codec[Any](self.agent.output or Json, f"What the handler of '{self.name}' returned")
        return Encoded(codec.show(codec.conform(result)))

    def _resources(self, tx: Tx, given: AgentInput) -> Resources:
        def held(names: Sequence[str]) -> list[str]:
            return [name for name in names if given.task is None or name in given.task.bindings]

        declared, models = self.agent.bindings, {}
        for name in held(declared.connections):
            connections.get(tx, name)
        for name in held(declared.models):
            binding = self.dependencies.models(name).route.binding
            models[name] = name if binding.model in STAND_INS else binding.model
        pools = held(declared.sandbox_pools)
        return Resources(models=models, connections=held(declared.connections), sandbox_pools=pools)

    def _set_up(self, tx: Tx, given: AgentInput, origin: Origin) -> Json:
        after, role = given.after, role_for(self.agent, given)
        key = role.prompt_key
        if after == HEAD:
            after = origin.session_id and SessionData.named(
                self.name, origin.session_id
            ).messages.head(tx)
        address = VersionKey("prompts", self.name, key)
        trial = origin.trial
        tried = (
            trial.prompt if trial and (trial.agent, trial.prompt_key) == (self.name, key) else None
        )
        published = self.dependencies.prompts[address] = versions.get(tx, address, tried)
        return Setup(
            loop_version=loop.VERSION,
            after=after,
            home=self._home(tx, given, origin),
            taken=steering.taken(tx, origin.run_id) if given.steer else None,
            prompt_key=key,
            prompt_version=published.version if published else None,
            spill_over=SPILL_OVER if self.agent.files and role.files else None,
            resources=self._resources(tx, given),
        ).model_dump(exclude_defaults=True)

    def _home(self, tx: Tx, given: AgentInput, origin: Origin) -> RunAreas:
        home = given.home or _areas(tx, origin, self.agent)
        agents, found = self.agent.reached(self.dependencies.agents), dict[str, object]()
        if not home.state:
            found["state"] = key_prefixes.of_run(origin.run_id)
        if home.hosting and any(agent.has_tool(lambda tool: tool.access) for agent in agents):
            found["has_project"] = True
        if any(agent.has_tool(lambda tool: tool.has_sandbox) for agent in agents):
            bucket = SessionFiles(home.owner or self.name, home.files).bucket
            # A folder of that name among the files keeps its meaning.
            found["has_sandbox"] = not objects.has_folder(tx, bucket, home.files + SANDBOX_HOME)
        return home.model_copy(update=found)


def _areas(tx: Tx, origin: Origin, agent: Agent) -> RunAreas:
    own = key_prefixes.of(origin.run_id, origin.session_id)
    above = [] if origin.session_id else runs.lineage(tx, origin.run_id)[1:]
    if not above or above[0].kind != "workflow":
        return RunAreas(files=own, state=own)
    if agent.shares_files:
        return RunAreas(files=key_prefixes.of_workflows(origin.partition), state=own)
    return RunAreas(files=key_prefixes.of_run(above[-1].id), state=own)


def _from_author(input: object) -> AgentInput:
    """Convert a string, or a list of simple messages in the OpenAI format, to an agent's input."""
    items = [{"role": "user", "content": input}] if isinstance(input, str) else input
    if not isinstance(items, list | tuple) or not all(isinstance(item, dict) for item in items):
        problem = "An agent's input must be a string, or a list of {'role', 'content'} messages."
        raise OutlastError("request_invalid", problem)
    if any(item.get("files") for item in items):
        problem = "These messages cannot carry files. Send files with runtime.send(files=)."
        raise OutlastError("request_invalid", problem)
    system = [str(item.get("content", "")) for item in items if item.get("role") == "system"]
    messages = [item for item in items if item.get("role") != "system"]
    try:
        return AgentInput.model_validate({"messages": messages, "system": "\n\n".join(system)})
    except ValidationError as error:
        problem = f"The agent's input is invalid: {explain(error)}"
        raise OutlastError("request_invalid", problem) from None


def agent_program(engine: Engine, name: str) -> AgentProgram:
    program = engine.find("agent", name)
    assert isinstance(program, AgentProgram)
    return program
