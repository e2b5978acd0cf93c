"""Replaying a history against today's code, with nothing executed and nothing written."""

from outlast.core.journal import History
from outlast.durable.commands import Command, OpenWait
from outlast.durable.instance import Program, WorkflowInstance
from outlast.durable.loop import between_tasks


async def replay(program: Program, history: History) -> list[Command]:
    """What the run would be waiting for. Raises Diverged if this code would block it."""
    instance = WorkflowInstance(program, history.origin)
    try:
        await between_tasks(instance.replay, history.journal)
        return [] if instance.finished else list(instance.pending.values())
    finally:
        await between_tasks(instance.close)


async def last_hook(program: Program, history: History, token: str) -> OpenWait | None:
    """The run's latest wait on a token, although it may have closed."""
    instance = WorkflowInstance(program, history.origin)
    try:
        await between_tasks(instance.replay, history.journal)
        return instance.last_hooks.get(token)
    finally:
        await between_tasks(instance.close)
