"""A chat client's requests outside the conversation. They start no run and change no session."""

import dataclasses

from outlast.agents.middleware.interface import ModelCall
from outlast.agents.program import AgentProgram
from outlast.agents.transcript import for_model
from outlast.chat.admission import ChatRequest
from outlast.chat.reconcile import plain, tidied
from outlast.chat.replies import ReplyEnd, ReplyParts, TextDelta
from outlast.core.errors import OutlastError
from outlast.models.interface import ModelRequest
from outlast.models.metering import metered
from outlast.services import versions
from outlast.services.versions import VersionKey

MAX_TOKENS = 1_024


async def side_reply(program: AgentProgram, request: ChatRequest) -> ReplyParts:
    """Ask the agent's model for a title, tags or similar, without the agent's prompt or tools.

    The call counts as its caller's, and must fit the agent's limit of tokens.
    """
    agent, dependencies, credential = program.agent, program.dependencies, request.credential
    asks, sent = request.asks, list(plain(tidied(request.messages)))
    if not (credential.trust.history and credential.trust.tool_results):
        sent = [message for message in sent[-1:] if message.role == "user"]
    if not (messages := for_model(sent)):
        raise OutlastError("request_invalid", "The request has no message to answer.")
    prompt = ModelCall(
        asks.system, messages, answer_schema=asks.answer_schema, purpose="side", new=len(messages)
    )
    room = MAX_TOKENS if agent.limits.tokens is None else agent.limits.tokens - prompt.tokens
    if room <= 0:
        problem = f"The request is over the limit of {agent.limits.tokens:,} tokens of its agent."
        raise OutlastError("token_limit_exceeded", problem)
    async with metered(dependencies.database, dependencies.clock, agent.name, credential.partition):
        bounded = dataclasses.replace(prompt, max_tokens=min(room, MAX_TOKENS))
        chain = dependencies.chain(agent, dependencies.models(agent.model), credential.caller)
        reply = await chain.reply(bounded)
    yield TextDelta(reply.message.text)
    yield ReplyEnd(reply.message.completion or "complete", reply.cost.tokens)


async def count_tokens(program: AgentProgram, request: ChatRequest) -> int:
    """An estimate for the request, with the agent's instruction and the tools in its code."""
    agent, asks = program.agent, request.asks
    address = VersionKey("prompts", agent.name, agent.prompt_key)
    instruction = await program.dependencies.database.read(versions.get, address)
    tools = [tool.spec for tool in (agent.built_in(agent) | agent.tools).values()]
    system = (instruction.value if instruction else "") + asks.system
    return ModelRequest(system, request.messages, [*tools, *asks.tools]).tokens
