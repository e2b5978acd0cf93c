"""A tool call as a step. An agent's loop and a blueprint's steps both run their tools with this."""

from collections.abc import Awaitable, Callable

from outlast.agents import attachments, tool_context
from outlast.agents.middleware.tools import ToolChain
from outlast.agents.records import RunAreas, ToolCallPlan
from outlast.agents.tools import AnyTool
from outlast.core.codec import Encoded, Json
from outlast.core.documents import Citation
from outlast.core.files import Attachment
from outlast.durable.commands import RunStep


def tool_step(
    name: str,
    arguments: Encoded,
    perform: Callable[[], Awaitable[Json]],
    policy: AnyTool | ToolCallPlan,
    *,
    fingerprint: str = "",
) -> RunStep:
    """Describe the step. Only a `RetryableError` is retried: the model reads any other error."""
    return RunStep(
        kind="tool",
        name=name,
        fingerprint=fingerprint,
        input=arguments.json,
        perform=perform,
        effect=policy.effect,
        retries=policy.retries,
        retry_any_error=False,
        timeout=policy.timeout,
    )


async def perform_tool(tool: AnyTool, arguments: Encoded, home: RunAreas, chain: ToolChain) -> Json:
    """Call the tool inside its step, and store the files that it returns."""
    tool_context.current.set(home)  # Each attempt has a context of its own.
    tool_context.offered.set(offered := list[Citation]())
    tool_context.sent.set(sent := list[Attachment]())
    return await attachments.store_files(await chain.perform(tool, arguments), home, offered, sent)
